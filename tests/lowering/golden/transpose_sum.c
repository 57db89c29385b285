/* swapped, flat, total
 *   in0: float32[5, 6, 20]
 *   out0: float32[6]
 */
static __attribute__((noinline, used)) void kernel0(const float *restrict in0, float *restrict out0, const ft_team *team) {
    char *const scratch __attribute__((unused)) = team->scratch;
    const vf32 v1 = ft_splat_vf32(0.0f);
    const vi32 v7 = ft_iota_vi32();
    const vi32 v8 = ft_splat_vi32(3);
    const vb32 v9 = ft_le_vi32(v7, v8);
    for (int64_t i0_0 = 0; i0_0 < 6; i0_0++) {
        vf32 acc2 = v1;
        for (int64_t k0_3 = 0; k0_3 < 5; k0_3++) {
            for (int64_t k1_4 = 0; k1_4 < 2; k1_4++) {
                const vf32 v5 = ft_load_vf32(&in0[120 * k0_3 + 20 * i0_0 + 8 * k1_4], 8);
                const vf32 v6 = acc2 + v5;
                acc2 = v6;
            }
            const vf32 v10 = ft_load_vf32(&in0[120 * k0_3 + 20 * i0_0 + 16], 4);
            const vf32 v11 = acc2 + v10;
            const vf32 v12 = ft_select_vf32(v9, v11, acc2);
            acc2 = v12;
        }
        const vf32 v13 = ft_swap_vf32(acc2, 4);
        const vf32 v14 = acc2 + v13;
        const vf32 v15 = ft_swap_vf32(v14, 2);
        const vf32 v16 = v14 + v15;
        const vf32 v17 = ft_swap_vf32(v16, 1);
        const vf32 v18 = v16 + v17;
        const f32 s19 = ft_first_vf32(v18);
        out0[i0_0] = s19;
    }
}
