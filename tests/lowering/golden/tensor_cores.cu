/* cast, cast_1, product, positive
 *   in0: float32[64, 128]
 *   in1: float32[128, 64]
 *   out0: float16[64, 64]
 */
extern "C" __global__ void __launch_bounds__(128, 1) kernel0_0(const float *__restrict__ in0, const float *__restrict__ in1, uint16_t *__restrict__ out0) {
    using namespace ft_lanes4;
    [[maybe_unused]] char *const shared = ft_shared_memory() + threadIdx.x / 128 * 6144;
    const vf32 v3 = ft_splat_vf32(0.0f);
    for (int task0 = blockIdx.x * 1 + threadIdx.x / 128; task0 < 4; task0 += gridDim.x * 1) {
        {
            const int thread1 = threadIdx.x % 128;
            vf32 acc4 = v3;
            vf32 acc5 = v3;
            uint16_t *const tile7 = (uint16_t *)(shared + 0); /* [1536] */
            uint16_t *const tile8 = (uint16_t *)(shared + 3072); /* [1536] */
            ft_barrier(128);
            const vf32 v11 = ft_load_aligned_vf32(&in0[4096 * (task0 / 2) + 128 * (thread1 / 4) + 4 * (thread1 % 4)], 4);
            const vf32 v12 = ft_load_aligned_vf32(&in1[64 * (thread1 / 8) + 32 * (task0 % 2) + 4 * (thread1 % 8)], 4);
            ft_commit_copies();
            const vf16 v13 = ft_cast_vf32_vf16(v11);
            ft_store_aligned_vf16(&tile7[24 * (thread1 / 4) + 4 * (thread1 % 4)], v13, 4);
            const vf16 v14 = ft_cast_vf32_vf16(v12);
            ft_store_aligned_vf16(&tile8[40 * (thread1 / 8) + 4 * (thread1 % 8)], v14, 4);
            #pragma unroll 1
            for (int step6 = 0; step6 < 8; step6++) {
                ft_wait_for_copies(0);
                ft_barrier(128);
                const vf32 v15 = ft_load_aligned_vf32(&in0[4096 * (task0 / 2) + 128 * (thread1 / 4) + 16 * ft_clamp<int>(step6 + 1, 0, 7) + 4 * (thread1 % 4)], 4);
                const vf32 v16 = ft_load_aligned_vf32(&in1[1024 * ft_clamp<int>(step6 + 1, 0, 7) + 64 * (thread1 / 8) + 32 * (task0 % 2) + 4 * (thread1 % 8)], 4);
                ft_commit_copies();
                const vu32 v9 = ft_load_fragment(&tile7[768 * (step6 % 2) + 384 * (thread1 / 64) + 24 * (thread1 % 16) + 8 * ((thread1 / 16) % 2)]);
                const vu32 v10 = ft_load_fragment_transposed(&tile8[640 * (step6 % 2) + 320 * ((thread1 / 16) % 2) + 40 * (thread1 % 8) + 16 * ((thread1 / 32) % 2) + 8 * ((thread1 / 8) % 2)]);
                ft_mma_float16(acc4, acc5, v9, v10);
                const vf16 v17 = ft_cast_vf32_vf16(v15);
                ft_store_aligned_vf16(&tile7[768 * ((step6 + 1) % 2) + 24 * (thread1 / 4) + 4 * (thread1 % 4)], v17, 4);
                const vf16 v18 = ft_cast_vf32_vf16(v16);
                ft_store_aligned_vf16(&tile8[640 * ((step6 + 1) % 2) + 40 * (thread1 / 8) + 4 * (thread1 % 8)], v18, 4);
            }
            ft_wait_for_copies(0);
            const vf16 v19 = ft_cast_vf32_vf16(acc4);
            const vf32 v20 = ft_cast_vf16_vf32(v19);
            const vf32 v21 = ft_max_vf32(v20, v3);
            const vf16 v22 = ft_cast_vf32_vf16(v21);
            ft_store_pairs_vf16(&out0[2048 * (task0 / 2) + 1024 * (thread1 / 64) + 64 * ((thread1 / 4) % 8) + 32 * (task0 % 2) + 16 * ((thread1 / 32) % 2) + 2 * (thread1 % 4)], 8, v22, 4);
            const vf16 v23 = ft_cast_vf32_vf16(acc5);
            const vf32 v24 = ft_cast_vf16_vf32(v23);
            const vf32 v25 = ft_max_vf32(v24, v3);
            const vf16 v26 = ft_cast_vf32_vf16(v25);
            ft_store_pairs_vf16(&out0[2048 * (task0 / 2) + 1024 * (thread1 / 64) + 64 * ((thread1 / 4) % 8) + 32 * (task0 % 2) + 16 * ((thread1 / 32) % 2) + 2 * (thread1 % 4) + 512], 8, v26, 4);
        }
    }
}
