/* Makes a model with the weights in the bundle's `folder`. Returns 0, or else a code and sets *m to NULL.
 * The `count` constants in `given` replace stored ones, and must include all that have no stored value. */
int model_load(model **m, const char *folder, int threads, const model_constant given[], size_t count);

/* The same with every constant from the caller, in the order above. Returns NULL on failure.
 * Either way, `threads` is at least 1, and the caller's arrays must outlive the model. */
model *model_create(int threads, const void *const constants[]);

/* The same, but it calls release(owner, n) as soon as it has packed constants[n] and will never read that again. */
model *model_create_releasing(int threads, const void *const constants[], void (*release)(void *, size_t), void *owner);

/* No run may be under way. The bundle's threads end with its last model. */
void model_destroy(model *m);

/* As model_create, in the caller's own `model_bytes(threads)` bytes, aligned to 64. Such a model need not be
 * destroyed, and if it is, its memory stays the caller's. */
size_t model_bytes(int threads);
model *model_create_in(void *memory, int threads, const void *const constants[]);

/* Returns 0, or a code; the outputs then mean nothing. Threads may call it at once: a run that overlaps others is
 * allocated a workspace of its own. */
int model_run(model *m, const void *const inputs[], void *const outputs[]);

/* The same in the caller's own `model_workspace_bytes(m)` bytes, aligned to 64, which no other run is using. */
size_t model_workspace_bytes(const model *m);
int model_run_in(const model *m, void *workspace, const void *const inputs[], void *const outputs[]);

/* From here on the model runs on the host's threads, or with NULL on the bundle's again. No run may be under way. */
void model_set_parallel_for(model *m, model_parallel_for *parallel_for, void *context);
