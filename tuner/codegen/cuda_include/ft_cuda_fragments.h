/* Products of 16x16 fragments, and the copies that bring their operands. For vectors of four lanes.
 *
 * Thread 4q + m of a warp holds two vectors of a fragment: `upper` from line q, and `lower` from line q + 8. On tensor
 * cores their lanes are at 2m, 2m + 1, 2m + 8 and 2m + 9. The lines of a right operand are the product's columns.
 */

/* Copies. Each thread's end with a commit, and a wait leaves at most `pending` of its latest groups under way. */

#define ft_copy_async(to, from, count, is_needed) \
    ft_ptx_cp_async<(count) * sizeof *(to)>(to, from, (is_needed) ? (count) * sizeof *(to) : 0)
#define ft_commit_copies() ft_ptx_commit_group()
#define ft_wait_for_copies(pending) ft_ptx_wait_group<pending>()

/* Halves, two to a register: the first pairs of both lines, and then the second pairs. */

FT_INLINE vu32 ft_load_fragment(const uint16_t *run) {
    vu32 fragment;
    ft_ptx_ldmatrix(fragment.at, run);
    return fragment;
}

FT_INLINE vu32 ft_load_fragment_transposed(const uint16_t *run) {
    vu32 fragment;
    ft_ptx_ldmatrix_trans(fragment.at, run);
    return fragment;
}

/* Member m of a quad gets pair m of each member, in their order. */
FT_INLINE void ft_transpose_in_quad(u32 (&pairs)[4]) {
    _Pragma("unroll") for (int bit = 1; bit < 4; bit *= 2) {
        const bool is_later = threadIdx.x & bit;
        _Pragma("unroll") for (int n = 0; n < 4; n++) {
            if (n & bit) continue;
            const u32 taken = __shfl_xor_sync(~0u, is_later ? pairs[n] : pairs[n | bit], bit);
            pairs[n] = is_later ? taken : pairs[n], pairs[n | bit] = is_later ? pairs[n | bit] : taken;
        }
    }
}

/* The store takes a line's vectors of two neighbouring fragments. Member m writes their columns from 8m on, to `p`. */
#define FT_FRAGMENT(T)                                                                                          \
    FT_INLINE u32 ft_pair_##T(v##T line, int n) { return ft_pack_two_##T(line.at[2 * n], line.at[2 * n + 1]); } \
    FT_INLINE vu32 ft_fragment_v##T(v##T upper, v##T lower)                                                     \
        FT_LANEWISE(vu32, ft_pair_##T(lane % 2 ? lower : upper, lane / 2))                                      \
    FT_INLINE void ft_store_exchanged_v##T##_v##T##_b32(uint16_t *p, b32 is_needed, v##T first, v##T second) {  \
        ft_packet<u32, 4> packet;                                                                               \
        FT_EACH_LANE packet.at[lane] = ft_pair_##T(lane < 2 ? first : second, lane % 2);                        \
        ft_transpose_in_quad(packet.at);                                                                        \
        if (is_needed) *(ft_packet<u32, 4> *)p = packet;                                                        \
    }

FT_FRAGMENT(f16)
FT_FRAGMENT(bf16)

/* Tensor cores. One instruction adds to 8 of the 16 columns: the first pair of each vector, or the second. */

#define FT_ADD_TO_PAIR(n, instruction, a, b)                                                               \
    {                                                                                                      \
        float sums[4] = {upper.at[2 * n], upper.at[2 * n + 1], lower.at[2 * n], lower.at[2 * n + 1]};      \
        instruction(sums, a, b);                                                                           \
        upper.at[2 * n] = sums[0], upper.at[2 * n + 1] = sums[1];                                          \
        lower.at[2 * n] = sums[2], lower.at[2 * n + 1] = sums[3];                                          \
    }

#define FT_MMA_OF_HALVES(name, T)                                                      \
    FT_INLINE void ft_mma_##name(vf32 &upper, vf32 &lower, vu32 left, vu32 right) {    \
        _Pragma("unroll") for (int n = 0; n < 2; n++) {                                \
            const u32 columns[2] = {right.at[n], right.at[n + 2]};                     \
            FT_ADD_TO_PAIR(n, ft_ptx_mma_##T, left.at, columns)                        \
        }                                                                              \
    }

FT_MMA_OF_HALVES(float16, f16)
FT_MMA_OF_HALVES(bfloat16, bf16)

/* An instruction takes 8 terms, and expects m and m + 4 of them here. Any two serve, if both operands agree. */
FT_INLINE void ft_mma_tf32(vf32 &upper, vf32 &lower, vf32 left_upper, vf32 left_lower, vf32 right_upper, vf32 right_lower) {
    _Pragma("unroll") for (int k = 0; k < 4; k += 2) {
        const u32 rows[4] = {__float_as_uint(left_upper.at[k]), __float_as_uint(left_lower.at[k]),
                             __float_as_uint(left_upper.at[k + 1]), __float_as_uint(left_lower.at[k + 1])};
        _Pragma("unroll") for (int n = 0; n < 2; n++) {
            const vf32 line = n ? right_lower : right_upper;
            const u32 columns[2] = {__float_as_uint(line.at[k]), __float_as_uint(line.at[k + 1])};
            FT_ADD_TO_PAIR(n, ft_ptx_mma_tf32, rows, columns)
        }
    }
}

/* A float's first 11 bits, and the rest, which is NaN if the float is not finite. */
struct ft_parts {
    vf32 first, rest;
};

FT_INLINE ft_parts ft_split(vf32 x) {
    ft_parts parts;
    FT_EACH_LANE {
        const f32 whole = x.at[lane] + 0.0f; /* a quiet NaN stays one when it is cut */
        const f32 first = parts.first.at[lane] = __uint_as_float(__float_as_uint(whole) & 0xffffe000);
#ifdef __CUDA_ARCH__ /* tensor cores take subnormals, so none is flushed */
        asm("sub.rn.f32 %0, %1, %2;" : "=f"(parts.rest.at[lane]) : "f"(whole), "f"(first));
#else
        parts.rest.at[lane] = whole - first;
#endif
    }
    return parts;
}

/* Whole floats, as three products of their parts. Tensor cores round toward zero, so they add up only these 16 terms. */
FT_INLINE void ft_mma_float32(vf32 &upper, vf32 &lower, vf32 left_upper, vf32 left_lower, vf32 right_upper, vf32 right_lower) {
    const ft_parts a = ft_split(left_upper), b = ft_split(left_lower), c = ft_split(right_upper), d = ft_split(right_lower);
    vf32 own[2] = {};
    ft_mma_tf32(own[0], own[1], a.rest, b.rest, c.first, d.first);
    ft_mma_tf32(own[0], own[1], a.first, b.first, c.rest, d.rest);
    /* Where these give NaN, the last product gives the infinity or the NaN that is due. */
    FT_EACH_LANE for (vf32 &each : own) each.at[lane] = fmaxf(each.at[lane], -0x1.fffffep127f);
    ft_mma_tf32(own[0], own[1], a.first, b.first, c.first, d.first);
    upper = upper + own[0], lower = lower + own[1];
}

/* Multiply-adds: `sums` takes in four terms of a row, times a square of the right operand. */

FT_INLINE void ft_dot_rows(vf32 &sums, vf32 left, vf32 a, vf32 b, vf32 c, vf32 d) {
    const vf32 rows[4] = {a, b, c, d};
    _Pragma("unroll") for (int k = 0; k < 4; k++) sums = ft_fma_vf32(ft_splat_vf32(left.at[k]), rows[k], sums);
}

FT_INLINE void ft_dot_columns(vf32 &sums, vf32 left, vf32 a, vf32 b, vf32 c, vf32 d) {
    _Pragma("unroll") for (int k = 0; k < 4; k++)
        sums = ft_fma_vf32(ft_splat_vf32(left.at[k]), vf32{{a.at[k], b.at[k], c.at[k], d.at[k]}}, sums);
}

/* The vector that one member of this thread's quad holds. */
#define FT_FROM_MEMBER(T) \
    FT_INLINE v##T ft_from_member_v##T(v##T x, int member) FT_LANEWISE(v##T, __shfl_sync(~0u, x.at[lane], member, 4))

FT_FROM_MEMBER(f32)
FT_FROM_MEMBER(f16)
FT_FROM_MEMBER(bf16)
