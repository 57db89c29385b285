/* Hopper's products of halves, which four warps start together. The right operand stays in shared memory.
 *
 * Its tile is swizzled, in runs of `run_bytes` and panels `panel_bytes` apart, and lies along the terms unless it is
 * `transposed`. `sums` are the upper and the lower vector of each fragment, from the tile's start on. They hold the
 * products only after ft_wait_for_products. Compiled for anything but sm_90a, each warp multiplies by itself.
 */

#define ft_group_mma_float16(tile, run_bytes, panel_bytes, transposed, ...) \
    ft_group_mma<false, run_bytes, panel_bytes, transposed>(tile, __VA_ARGS__)
#define ft_group_mma_bfloat16(tile, run_bytes, panel_bytes, transposed, ...) \
    ft_group_mma<true, run_bytes, panel_bytes, transposed>(tile, __VA_ARGS__)

#ifdef __CUDA_ARCH_FEAT_SM90_ALL

#define FT_NAMES_8 "%0, %1, %2, %3, %4, %5, %6, %7"
#define FT_NAMES_16 FT_NAMES_8 ", %8, %9, %10, %11, %12, %13, %14, %15"
#define FT_NAMES_32 FT_NAMES_16 ", %16, %17, %18, %19, %20, %21, %22, %23, %24, %25, %26, %27, %28, %29, %30, %31"
#define FT_NAMES_64 FT_NAMES_32 ", %32, %33, %34, %35, %36, %37, %38, %39, %40, %41, %42, %43, %44, %45, %46, %47" \
    ", %48, %49, %50, %51, %52, %53, %54, %55, %56, %57, %58, %59, %60, %61, %62, %63"
#define FT_NAMES_128 FT_NAMES_64 ", %64, %65, %66, %67, %68, %69, %70, %71, %72, %73, %74, %75, %76, %77, %78, %79" \
    ", %80, %81, %82, %83, %84, %85, %86, %87, %88, %89, %90, %91, %92, %93, %94, %95" \
    ", %96, %97, %98, %99, %100, %101, %102, %103, %104, %105, %106, %107, %108, %109, %110, %111" \
    ", %112, %113, %114, %115, %116, %117, %118, %119, %120, %121, %122, %123, %124, %125, %126, %127"

#define FT_SUMS_4(n) "+f"(d[n]), "+f"(d[n + 1]), "+f"(d[n + 2]), "+f"(d[n + 3])
#define FT_SUMS_8(n) FT_SUMS_4(n), FT_SUMS_4(n + 4)
#define FT_SUMS_16(n) FT_SUMS_8(n), FT_SUMS_8(n + 8)
#define FT_SUMS_32(n) FT_SUMS_16(n), FT_SUMS_16(n + 16)
#define FT_SUMS_64(n) FT_SUMS_32(n), FT_SUMS_32(n + 32)
#define FT_SUMS_128(n) FT_SUMS_64(n), FT_SUMS_64(n + 64)

/* The fence is in the same statement, so that every operand is written before it. */
#define FT_WGMMA_OF(T, columns, sums, others)                                                                       \
    asm volatile("wgmma.fence.sync.aligned;\n\twgmma.mma_async.sync.aligned.m64n" #columns "k16.f32." #T "." #T " " \
                 "{" FT_NAMES_##sums "}, " others ";"                                                               \
                 : FT_SUMS_##sums(0)                                                                                \
                 : "r"(a.at[0]), "r"(a.at[1]), "r"(a.at[2]), "r"(a.at[3]), "l"(b), "n"(transposed)                  \
                 : "memory")
#define FT_WGMMA(columns, sums, others)                                                             \
    template <bool is_bfloat, int transposed> FT_INLINE void ft_wgmma(f32 (&d)[sums], vu32 a, u64 b) { \
        if constexpr (is_bfloat) FT_WGMMA_OF(bf16, columns, sums, others);                          \
        else FT_WGMMA_OF(f16, columns, sums, others);                                               \
    }

FT_WGMMA(16, 8, "{%8, %9, %10, %11}, %12, 1, 1, 1, %13")
FT_WGMMA(32, 16, "{%16, %17, %18, %19}, %20, 1, 1, 1, %21")
FT_WGMMA(64, 32, "{%32, %33, %34, %35}, %36, 1, 1, 1, %37")
FT_WGMMA(128, 64, "{%64, %65, %66, %67}, %68, 1, 1, 1, %69")
FT_WGMMA(256, 128, "{%128, %129, %130, %131}, %132, 1, 1, 1, %133")

template <bool is_bfloat, int run_bytes, int panel_bytes, int transposed, class... Sums>
FT_INLINE void ft_group_mma(const uint16_t *tile, vu32 left, Sums &...sums) {
    /* A descriptor has the tile's address and its two strides, in units of 16 bytes, and the kind of swizzle. */
    constexpr u64 kind = run_bytes == 128 ? 1 : run_bytes == 64 ? 2 : 3, eight_runs = 8 * run_bytes;
    constexpr u64 layout = kind << 62 | eight_runs / 16 << 32 | (transposed ? panel_bytes / 16 : 1) << 16;
    constexpr int count = FT_LANES * sizeof...(sums);
    vf32 *const vectors[] = {&sums...};
    f32 d[count];
#define FT_SUM(n) vectors[n / 8 * 2 + n / 2 % 2]->at[n / 4 % 2 * 2 + n % 2]
    _Pragma("unroll") for (int n = 0; n < count; n++) d[n] = FT_SUM(n);
    ft_wgmma<is_bfloat, transposed>(d, left, layout | (ft_shared_address(tile) & 0x3ffff) / 16);
    _Pragma("unroll") for (int n = 0; n < count; n++) FT_SUM(n) = d[n];
#undef FT_SUM
}

FT_INLINE void ft_keep_after_wait(vf32 &sums) { FT_EACH_LANE asm volatile("" : "+f"(sums.at[lane])::"memory"); }

template <class... Sums> FT_INLINE void ft_wait_for_products(Sums &...sums) {
    asm volatile("wgmma.wait_group.sync.aligned 0;" ::: "memory");
    (ft_keep_after_wait(sums), ...);
}

#define ft_commit_products() asm volatile("wgmma.commit_group.sync.aligned;" ::: "memory")

/* Before the barrier after which they read what this thread has put in shared memory. */
#define ft_release_tiles() asm volatile("fence.proxy.async.shared::cta;" ::: "memory")

#else

template <bool is_bfloat, int run_bytes, int panel_bytes, int transposed, class... Sums>
FT_INLINE void ft_group_mma(const uint16_t *tile, vu32 left, Sums &...sums) {
    vf32 *const vectors[] = {&sums...};
    const int run = threadIdx.x % 8, quarter = threadIdx.x % FT_WARP / 8, start = (const char *)tile - ft_shared_memory();
    _Pragma("unroll") for (int n = 0; n < (int)sizeof...(sums); n += 2) {
        const int line = 8 * n + quarter % 2 * 8, term = quarter / 2 * 8;
        const int across = (transposed ? term : line) + run, along = 2 * (transposed ? line : term);
        const int at = start + along / run_bytes * panel_bytes + across * run_bytes + along % run_bytes;
        const uint16_t *const from = (const uint16_t *)(ft_shared_memory() + (at ^ (at >> 3 & (run_bytes - 16))));
        const vu32 right = transposed ? ft_load_fragment_transposed(from) : ft_load_fragment(from);
        if constexpr (is_bfloat) ft_mma_bfloat16(*vectors[n], *vectors[n + 1], left, right);
        else ft_mma_float16(*vectors[n], *vectors[n + 1], left, right);
    }
}

#define ft_commit_products()
#define ft_wait_for_products(...)
#define ft_release_tiles()

#endif
