/* costly, rows, pairs, largest
 *   in0: float32[64, 32]
 *   in1: float32[16, 32]
 *   out0: float32[64, 16]
 */
static __attribute__((noinline, used)) void kernel0_region0(const float *restrict in0, const float *restrict in1, float *restrict out0, ft_share share) {
    char *const scratch __attribute__((unused)) = share.scratch;
    const vf32 v8 = ft_splat_vf32(-__builtin_inff());
    for (int64_t task0_1 = ft_cut(0, 2, share.index, share.count), end = ft_cut(0, 2, share.index + 1, share.count); task0_1 < end; task0_1++) {
        for (int64_t i0_2 = 4 * task0_1; i0_2 < 4 * task0_1 + 4; i0_2++) {
            float *const tile4 = (float *)(scratch + 0); /* [256] */
            for (int64_t k0_5 = 0; k0_5 < 32; k0_5++) {
                const vf32 v6 = ft_load_strided_vf32(&in0[256 * i0_2 + k0_5], 32, 8);
                const vf32 v7 = ft_tanh_vf32(v6);
                ft_store_vf32(&tile4[8 * k0_5], v7, 8);
            }
            for (int64_t i1_3 = 0; i1_3 < 8; i1_3++) {
                vf32 acc9 = v8;
                vf32 acc10 = v8;
                for (int64_t k1_11 = 0; k1_11 < 32; k1_11++) {
                    const vf32 v12 = ft_load_vf32(&tile4[8 * k1_11], 8);
                    const f32 s13 = in1[64 * i1_3 + k1_11];
                    const vf32 v14 = ft_splat_vf32(s13);
                    const vf32 v15 = v12 + v14;
                    const vf32 v16 = ft_max_vf32(acc9, v15);
                    acc9 = v16;
                    const f32 s17 = in1[64 * i1_3 + k1_11 + 32];
                    const vf32 v18 = ft_splat_vf32(s17);
                    const vf32 v19 = v12 + v18;
                    const vf32 v20 = ft_max_vf32(acc10, v19);
                    acc10 = v20;
                }
                ft_store_strided_vf32(&out0[128 * i0_2 + 2 * i1_3], 16, acc9, 8);
                ft_store_strided_vf32(&out0[128 * i0_2 + 2 * i1_3 + 1], 16, acc10, 8);
            }
        }
    }
}

typedef struct { const float *restrict in0; const float *restrict in1; float *restrict out0; } kernel0_region0_closure;
static void kernel0_region0_share(void *closure, ft_share share) {
    kernel0_region0_closure *const c = closure;
    kernel0_region0(c->in0, c->in1, c->out0, share);
}

static __attribute__((noinline, used)) void kernel0(const float *restrict in0, const float *restrict in1, float *restrict out0, const ft_team *team) {
    char *const scratch __attribute__((unused)) = team->scratch;
    ft_parallel(team, kernel0_region0_share, &(kernel0_region0_closure){in0, in1, out0});
}
