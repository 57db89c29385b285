/* weights
 *   in0: float32[12, 100]
 *   out0: float32[12, 100]
 */
static __attribute__((noinline, used)) void kernel0(const float *restrict in0, float *restrict out0, const ft_team *team) {
    char *const scratch __attribute__((unused)) = team->scratch;
    const vf32 v2 = ft_splat_vf32(-__builtin_inff());
    const vi32 v7 = ft_iota_vi32();
    const vi32 v8 = ft_splat_vi32(3);
    const vb32 v9 = ft_le_vi32(v7, v8);
    const vf32 v28 = ft_splat_vf32(0.0f);
    for (int64_t i0_0 = 0; i0_0 < 12; i0_0++) {
        vf32 acc3 = v2;
        for (int64_t k0_4 = 0; k0_4 < 12; k0_4++) {
            const vf32 v5 = ft_load_vf32(&in0[100 * i0_0 + 8 * k0_4], 8);
            const vf32 v6 = ft_max_vf32(acc3, v5);
            acc3 = v6;
        }
        const vf32 v10 = ft_load_vf32(&in0[100 * i0_0 + 96], 4);
        const vf32 v11 = ft_max_vf32(acc3, v10);
        const vf32 v12 = ft_select_vf32(v9, v11, acc3);
        acc3 = v12;
        const vf32 v13 = ft_swap_vf32(acc3, 4);
        const vf32 v14 = ft_max_vf32(acc3, v13);
        const vf32 v15 = ft_swap_vf32(v14, 2);
        const vf32 v16 = ft_max_vf32(v14, v15);
        const vf32 v17 = ft_swap_vf32(v16, 1);
        const vf32 v18 = ft_max_vf32(v16, v17);
        const f32 s19 = ft_first_vf32(v18);
        float *const tile20 = (float *)(scratch + 0); /* [100] */
        const vf32 v23 = ft_splat_vf32(s19);
        for (int64_t k1_21 = 0; k1_21 < 12; k1_21++) {
            const vf32 v22 = ft_load_vf32(&in0[100 * i0_0 + 8 * k1_21], 8);
            const vf32 v24 = v22 - v23;
            const vf32 v25 = ft_exp_vf32(v24);
            ft_store_vf32(&tile20[8 * k1_21], v25, 8);
        }
        const vf32 v26 = v10 - v23;
        const vf32 v27 = ft_exp_vf32(v26);
        ft_store_vf32(&tile20[96], v27, 4);
        vf32 acc29 = v28;
        for (int64_t k2_30 = 0; k2_30 < 12; k2_30++) {
            const vf32 v31 = ft_load_vf32(&tile20[8 * k2_30], 8);
            const vf32 v32 = acc29 + v31;
            acc29 = v32;
        }
        const vf32 v33 = ft_load_vf32(&tile20[96], 4);
        const vf32 v34 = acc29 + v33;
        const vf32 v35 = ft_select_vf32(v9, v34, acc29);
        acc29 = v35;
        const vf32 v36 = ft_swap_vf32(acc29, 4);
        const vf32 v37 = acc29 + v36;
        const vf32 v38 = ft_swap_vf32(v37, 2);
        const vf32 v39 = v37 + v38;
        const vf32 v40 = ft_swap_vf32(v39, 1);
        const vf32 v41 = v39 + v40;
        const f32 s42 = ft_first_vf32(v41);
        const vf32 v44 = ft_splat_vf32(s42);
        for (int64_t i1_1 = 0; i1_1 < 12; i1_1++) {
            const vf32 v43 = ft_load_vf32(&tile20[8 * i1_1], 8);
            const vf32 v45 = v43 / v44;
            ft_store_vf32(&out0[100 * i0_0 + 8 * i1_1], v45, 8);
        }
        const vf32 v46 = v33 / v44;
        ft_store_vf32(&out0[100 * i0_0 + 96], v46, 4);
    }
}
