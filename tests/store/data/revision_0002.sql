BEGIN TRANSACTION;
CREATE TABLE alembic_version (
	version_num VARCHAR(32) NOT NULL,
	CONSTRAINT alembic_version_pkc PRIMARY KEY (version_num)
);
INSERT INTO "alembic_version" VALUES('0002');
CREATE TABLE devices (
	"key" VARCHAR(32) NOT NULL,
	name TEXT NOT NULL,
	target VARCHAR(16) NOT NULL,
	compiler TEXT NOT NULL,
	command TEXT NOT NULL,
	description JSON NOT NULL,
	created_at DATETIME NOT NULL,
	CONSTRAINT pk_devices PRIMARY KEY ("key")
);
INSERT INTO "devices" VALUES('068a6e9b1b57b8e29e3d4ae28edb856e','AMD EPYC','cpu','cc (Debian 12.2.0-14+deb12u1) 12.2.0 -O2 -std=gnu11 -ffp-contract=off -fwrapv -fno-math-errno -fno-strict-aliasing -Wno-psabi -mavx512f -mavx512dq -mavx512bw -mavx512vl -mfma -mf16c -fopenmp','cc','{"target": "cpu", "name": "AMD EPYC", "isa": "avx512", "flags": ["-mavx512f", "-mavx512dq", "-mavx512bw", "-mavx512vl", "-mfma", "-mf16c"], "lanes": 16, "registers": 32, "l1_bytes": 32768, "l2_bytes": 1048576, "l3_bytes": 33554432, "threads": 2, "limits": null, "roofline": {"issues_per_us": 3687.5218586382125, "l2_bytes_per_us": 105319.35958951584, "l3_bytes_per_us": 88598.88453278829, "memory_bytes_per_us": 20139.8209174088, "fork_us": 0.5107600009068847}}','2025-03-01 12:00:00');
CREATE TABLE job_files (
	job_id VARCHAR(32) NOT NULL,
	role VARCHAR(16) NOT NULL,
	content BLOB NOT NULL,
	CONSTRAINT pk_job_files PRIMARY KEY (job_id, role),
	CONSTRAINT fk_job_files_job_id FOREIGN KEY(job_id) REFERENCES jobs (id) ON DELETE CASCADE
);
INSERT INTO "job_files" VALUES('11111111111111111111111111111111','graph',X'7B7D');
CREATE TABLE jobs (
	id VARCHAR(32) NOT NULL,
	status VARCHAR(16) NOT NULL,
	task JSON NOT NULL,
	worker_id VARCHAR(32),
	attempts INTEGER NOT NULL,
	progress JSON,
	report JSON,
	error JSON,
	exit_status INTEGER,
	created_at DATETIME NOT NULL,
	finished_at DATETIME,
	CONSTRAINT pk_jobs PRIMARY KEY (id)
);
INSERT INTO "jobs" VALUES('11111111111111111111111111111111','queued','{"kind": "tune"}',NULL,0,NULL,NULL,NULL,NULL,'2025-03-01 12:00:00',NULL);
CREATE TABLE kernels (
	"key" VARCHAR(32) NOT NULL,
	definition TEXT NOT NULL,
	CONSTRAINT pk_kernels PRIMARY KEY ("key")
);
INSERT INTO "kernels" VALUES('87772b1a7edae15bc87d3e70eba50f75','{"format":2,"nodes":[{"Axis":["i0",6]},{"Axis":["i1",269]},{"Load":[{"Tensor":["in0",[6,269],{"DType":["float32"]},null]},[{"node":0},{"node":1}],{"DType":["float32"]}]},{"Load":[{"Tensor":["in1",[269],{"DType":["float32"]},null]},[{"node":1}],{"DType":["float32"]}]},{"Apply":["sub",[{"node":2},{"node":3}],{"DType":["float32"]}]}],"kernel":["87772b1a7edae15bc87d3e70eba50f75",[{"Tensor":["in0",[6,269],{"DType":["float32"]},null]},{"Tensor":["in1",[269],{"DType":["float32"]},null]}],[[{"Tensor":["out0",[6,269],{"DType":["float32"]},null]},[{"node":0},{"node":1}],{"node":4}]],[{"Tensor":["out0",[6,269],{"DType":["float32"]},null]}],[],[{"Tensor":["in1",[269],{"DType":["float32"]},null]}],[],[]]}');
CREATE TABLE models (
	id INTEGER NOT NULL,
	target VARCHAR(16) NOT NULL,
	feature_version INTEGER NOT NULL,
	trained_on INTEGER NOT NULL,
	last_trial_id INTEGER NOT NULL,
	scores JSON NOT NULL,
	content BLOB NOT NULL,
	created_at DATETIME NOT NULL,
	CONSTRAINT pk_models PRIMARY KEY (id)
);
INSERT INTO "models" VALUES(1,'cpu',2,1,1,'{"spread": 2.5}',X'0001FF','2025-03-01 12:00:00');
CREATE TABLE trials (
	id INTEGER NOT NULL,
	device_key VARCHAR(32) NOT NULL,
	kernel_key VARCHAR(32) NOT NULL,
	generator_version INTEGER NOT NULL,
	schedule TEXT NOT NULL,
	status VARCHAR(16) NOT NULL,
	detail TEXT,
	ms DOUBLE,
	steady_ms DOUBLE,
	feature_version INTEGER NOT NULL,
	features JSON NOT NULL,
	created_at DATETIME NOT NULL,
	CONSTRAINT pk_trials PRIMARY KEY (id),
	CONSTRAINT fk_trials_device_key FOREIGN KEY(device_key) REFERENCES devices ("key"),
	CONSTRAINT fk_trials_kernel_key FOREIGN KEY(kernel_key) REFERENCES kernels ("key")
);
INSERT INTO "trials" VALUES(1,'068a6e9b1b57b8e29e3d4ae28edb856e','87772b1a7edae15bc87d3e70eba50f75',2,'{"order":["i0","i1"],"vectors":["i1"]}','ok',NULL,8.4627728514425585183e-05,8.4627728514425585183e-05,2,'{"estimate_log_ms": -13.113519616728604, "compute_share": 0.9113736725016552, "cache_share": 0.0, "memory_share": 0.0, "overhead_share": 0.08862632749834486, "arithmetic": 0.24514798152734393, "shuffles": 0.0, "moves": 0.7354439445820318, "scattered": 0.0, "indexing": 0.0, "stalls": 0.0, "spills": 0.0, "loop_steps": 0.24514798152734393, "loop_starts": 0.014420469501608467, "recomputation": 1.0, "lane_use": 0.9889705882352942, "register_use": 0.0, "code_log_size": 2.807354922057604, "scratch_over_l1": 0.0, "data_over_l2": 0.013339996337890625, "data_over_l3": 0.00041687488555908203, "written_share": 0.46153846153846156, "l1_misses_over_data": 0.0, "l2_misses_over_data": 0.0, "run_log_bytes": 0.0, "thread_use": 0.5, "tasks_per_thread": 1.0, "dynamic": 0.0, "split_reduction": 0.0, "streams": 0.0, "prefetches": 0.0}','2025-03-01 12:00:00');
CREATE TABLE tunings (
	id INTEGER NOT NULL,
	device_key VARCHAR(32) NOT NULL,
	graph_key VARCHAR(32) NOT NULL,
	generator_version INTEGER NOT NULL,
	inputs_key VARCHAR(32) NOT NULL,
	budget DOUBLE NOT NULL,
	findings TEXT NOT NULL,
	created_at DATETIME NOT NULL,
	CONSTRAINT pk_tunings PRIMARY KEY (id),
	CONSTRAINT fk_tunings_device_key FOREIGN KEY(device_key) REFERENCES devices ("key")
);
INSERT INTO "tunings" VALUES(1,'068a6e9b1b57b8e29e3d4ae28edb856e','6bf19f6b29f297d4f003606bd5945c5a',2,'e3b0c44298fc1c149afbf4c8996fb924',2.0,'{"best":[[0,1]],"schedules":{"f6b4853c92bc951b7c26b776153b75b0":{"order":["i0","i1"],"vectors":["i1","k0"],"unroll":{"i0":16,"k1":6},"tiles":{"in0":0}}},"speedups":{"fedcba9876543210/0123456789abcdef":{"value":1.1788191085833146,"low":1.162552344068044,"high":1.2013277281951638}},"plan_ms":{"0123456789abcdef":0.00048508737596056296},"other_placements":{"0123456789abcdef":{}},"other_forms":{"0123456789abcdef":[]},"kernel_ms":{"0123456789abcdef":0.00048508737596056296},"notes":[]}','2025-03-01 12:00:00');
CREATE TABLE workers (
	id VARCHAR(32) NOT NULL,
	host TEXT NOT NULL,
	pid INTEGER NOT NULL,
	seen_at DATETIME,
	CONSTRAINT pk_workers PRIMARY KEY (id)
);
INSERT INTO "workers" VALUES('22222222222222222222222222222222','example',1,'2025-03-01 12:00:00');
CREATE INDEX ix_jobs_status ON jobs (status);
CREATE INDEX ix_trials_kernel_key_device_key ON trials (kernel_key, device_key);
CREATE INDEX ix_tunings_graph_key_device_key ON tunings (graph_key, device_key);
COMMIT;
