#define model ${name}
#define model_bytes ${name}_bytes
#define model_create_in ${name}_create_in
#define model_create ${name}_create
#define model_destroy ${name}_destroy
#define model_run ${name}_run
typedef struct model model;

${source}
#undef model
#undef model_bytes
#undef model_create_in
#undef model_create
#undef model_destroy
#undef model_run
#undef CONSTANTS
#undef WORKSPACE_BYTES
#undef SCRATCH_BYTES

