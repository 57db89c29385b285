/* Vectors of FT_LANES consecutive elements, all held by one thread. Included once for each width.
 *
 * Every loop is unrolled and every lane index is a constant, so a vector stays in registers.
 */

#define FT_EACH_LANE _Pragma("unroll") for (int lane = 0; lane < FT_LANES; lane++)

/* The body of a function that returns a V, given the value of each `lane`. */
#define FT_LANEWISE(V, value)                 \
    {                                         \
        V result;                             \
        FT_EACH_LANE result.at[lane] = value; \
        return result;                        \
    }

struct vf32 { f32 at[FT_LANES]; };
struct vi32 { i32 at[FT_LANES]; };
struct vi64 { i64 at[FT_LANES]; };
struct vf64 { f64 at[FT_LANES]; };
struct vu32 { u32 at[FT_LANES]; };
struct vu64 { u64 at[FT_LANES]; };
typedef vi32 vb32, vu8, vi8, vu16, vi16;
typedef vf32 vf16;
typedef vf32 vbf16;

/* Lanes and teams. In a swap, lane i takes lane i ^ distance. */

FT_INLINE vi32 ft_iota_vi32() FT_LANEWISE(vi32, lane)
FT_INLINE vi64 ft_iota_vi64() FT_LANEWISE(vi64, lane)

#define FT_VECTOR_MOVES(T, E)                                                                  \
    FT_INLINE v##T ft_splat_v##T(T x) FT_LANEWISE(v##T, x)                                     \
    FT_INLINE T ft_first_v##T(v##T x) { return x.at[0]; }                                      \
    FT_INLINE v##T ft_swap_v##T(v##T x, int distance) FT_LANEWISE(v##T, x.at[lane ^ distance]) \
    FT_INLINE v##T ft_zip_low_v##T(v##T a, v##T b, int size)                                   \
        FT_LANEWISE(v##T, (lane & size ? b : a).at[lane & ~size])                              \
    FT_INLINE v##T ft_zip_high_v##T(v##T a, v##T b, int size)                                  \
        FT_LANEWISE(v##T, (lane & size ? b : a).at[lane | size])                               \
    FT_INLINE v##T ft_select_v##T(vb32 cond, v##T a, v##T b)                                   \
        FT_LANEWISE(v##T, ft_select_##T(cond.at[lane], a.at[lane], b.at[lane]))                \
    FT_INLINE v##T ft_shuffle_v##T(v##T x, int distance, int team)                             \
        FT_LANEWISE(v##T, ft_shuffle_##T(x.at[lane], distance, team))                          \
    FT_ACROSS_WARPS(v##T)

FT_EACH_TYPE(FT_VECTOR_MOVES)

FT_INLINE b32 ft_any_vb32(vb32 x) {
    b32 any = 0;
    FT_EACH_LANE any |= x.at[lane];
    return any;
}

/* Arithmetic and casts: the scalar operation in each lane. */

#define FT_UNARY(op, T) FT_INLINE v##T ft_##op##_v##T(v##T a) FT_LANEWISE(v##T, ft_##op##_##T(a.at[lane]))
#define FT_BINARY_TO(Result, op, T) \
    FT_INLINE Result ft_##op##_v##T(v##T a, v##T b) FT_LANEWISE(Result, ft_##op##_##T(a.at[lane], b.at[lane]))
#define FT_BINARY(op, T) FT_BINARY_TO(v##T, op, T)

#define FT_VECTOR_COMPARISONS(T) \
    FT_BINARY_TO(vb32, lt, T) FT_BINARY_TO(vb32, le, T) FT_BINARY_TO(vb32, eq, T) FT_BINARY_TO(vb32, ne, T)
#define FT_VECTOR_LOGIC(T) FT_BINARY(and, T) FT_BINARY(or, T) FT_BINARY(xor, T) FT_UNARY(not, T)
#define FT_VECTOR_INTEGER(T)                                                                  \
    FT_BINARY(add, T) FT_BINARY(sub, T) FT_BINARY(mul, T) FT_BINARY(div, T) FT_BINARY(rem, T) \
    FT_BINARY(max, T) FT_BINARY(min, T) FT_UNARY(neg, T) FT_UNARY(abs, T)                     \
    FT_VECTOR_COMPARISONS(T) FT_VECTOR_LOGIC(T)

FT_VECTOR_INTEGER(i32)
FT_VECTOR_INTEGER(i64)
FT_VECTOR_COMPARISONS(b32)
FT_VECTOR_LOGIC(b32)

FT_INLINE vf32 operator+(vf32 a, vf32 b) FT_LANEWISE(vf32, a.at[lane] + b.at[lane])
FT_INLINE vf32 operator-(vf32 a, vf32 b) FT_LANEWISE(vf32, a.at[lane] - b.at[lane])
FT_INLINE vf32 operator*(vf32 a, vf32 b) FT_LANEWISE(vf32, a.at[lane] * b.at[lane])
FT_INLINE vf32 operator/(vf32 a, vf32 b) FT_LANEWISE(vf32, a.at[lane] / b.at[lane])
FT_INLINE vf32 operator-(vf32 a) FT_LANEWISE(vf32, -a.at[lane])
FT_INLINE vf32 ft_fma_vf32(vf32 a, vf32 b, vf32 c)
    FT_LANEWISE(vf32, ft_fma_f32(a.at[lane], b.at[lane], c.at[lane]))

FT_INLINE vi32 ft_dot_bytes_vi32(vi32 a, vi32 b, vi32 c)
    FT_LANEWISE(vi32, ft_dot_bytes_i32(a.at[lane], b.at[lane], c.at[lane]))
FT_INLINE vi32 ft_dot_nibbles_vi32(vi32 a, vi32 b, vi32 c)
    FT_LANEWISE(vi32, ft_dot_nibbles_i32(a.at[lane], b.at[lane], c.at[lane]))
FT_BINARY(shift_right, i32)
FT_BINARY(max_number, f32)
FT_INLINE vi32 ft_truncate_vf32(vf32 x) FT_LANEWISE(vi32, ft_truncate_f32(x.at[lane]))

#define FT_VECTOR_FUNCTION(op, function) FT_UNARY(op, f32)

FT_EACH_FLOAT_FUNCTION(FT_VECTOR_FUNCTION)
FT_UNARY(tf32, f32)
FT_BINARY(decay, f32)
FT_BINARY(pow, f32)
FT_BINARY(rem, f32)
FT_BINARY(max, f32)
FT_BINARY(min, f32)
FT_VECTOR_COMPARISONS(f32)

#define FT_VECTOR_CAST(From, To, result) \
    FT_INLINE v##To ft_cast_v##From##_v##To(v##From x) FT_LANEWISE(v##To, ft_cast_##From##_##To(x.at[lane]))

FT_EACH_CAST(FT_VECTOR_CAST)

/* One instruction rounds two lanes. */
#define FT_VECTOR_ROUNDING(T)                  \
    FT_INLINE v##T ft_cast_vf32_v##T(vf32 x) \
        FT_LANEWISE(v##T, ft_unpack_##T(ft_pack_two_##T(x.at[lane & ~1], x.at[lane | 1]) >> lane % 2 * 16))

FT_VECTOR_ROUNDING(f16)
FT_VECTOR_ROUNDING(bf16)

/* Memory. `n`, a constant from 1 to FT_LANES, counts the active leading lanes. The others load as 0, and
 * their memory is never touched. */

#define FT_READ(T, offset) FT_LANEWISE(v##T, lane < n ? ft_load_##T(p + offset) : 0)
#define FT_WRITE(T, offset) { FT_EACH_LANE if (lane < n) ft_store_##T(p + offset, x.at[lane]); }

/* A scatter writes lanes in order, so the last of several with one offset wins. */
#define FT_INDEXED(T, E, I)                                                                            \
    FT_INLINE v##T ft_gather_v##T##_##I(const E *p, I offsets, int n) FT_READ(T, offsets.at[lane])     \
    FT_INLINE void ft_scatter_v##T##_##I(E *p, I offsets, v##T x, int n) FT_WRITE(T, offsets.at[lane]) \
    FT_INLINE void ft_scatter_where_v##T##_##I(E *p, I offsets, vb32 mask, v##T x) {                   \
        FT_EACH_LANE if (mask.at[lane]) ft_store_##T(p + offsets.at[lane], x.at[lane]);                \
    }

/* Two lanes at once, each pair `gap` elements after the one before. `n` is even, and pairs are aligned. */
#define FT_PAIRS(T, E)                                                                               \
    FT_INLINE v##T ft_load_pairs_v##T(const E *p, i64 gap, int n) {                                  \
        ft_packet<E, 2> pairs[FT_LANES / 2] = {};                                                    \
        FT_EACH_LANE if (2 * lane < n) pairs[lane] = *(const ft_packet<E, 2> *)(p + lane * gap);     \
        FT_LANEWISE(v##T, ft_unpack_##T(pairs[lane / 2].at[lane % 2]))                               \
    }                                                                                                \
    FT_INLINE void ft_store_pairs_v##T(E *p, i64 gap, v##T x, int n) {                               \
        FT_EACH_LANE if (lane % 2 && lane < n) {                                                     \
            const ft_packet<E, 2> pair{{ft_pack_##T(x.at[lane & ~1]), ft_pack_##T(x.at[lane])}};     \
            *(ft_packet<E, 2> *)(p + lane / 2 * gap) = pair;                                         \
        }                                                                                            \
    }

/* All lanes at once. p has the alignment of an ft_packet, where the other forms need only an element's. */
#define FT_ALIGNED(T, E)                                                          \
    FT_INLINE v##T ft_load_aligned_v##T(const E *p, int) {                        \
        const ft_packet<E, FT_LANES> packet = *(const ft_packet<E, FT_LANES> *)p; \
        FT_LANEWISE(v##T, ft_unpack_##T(packet.at[lane]))                         \
    }                                                                             \
    FT_INLINE void ft_store_aligned_v##T(E *p, v##T x, int) {                     \
        ft_packet<E, FT_LANES> packet;                                            \
        FT_EACH_LANE packet.at[lane] = ft_pack_##T(x.at[lane]);                   \
        *(ft_packet<E, FT_LANES> *)p = packet;                                    \
    }

#define FT_VECTOR_MEMORY(T, E)                                                                       \
    FT_INLINE v##T ft_load_v##T(const E *p, int n) FT_READ(T, lane)                                  \
    FT_INLINE void ft_store_v##T(E *p, v##T x, int n) FT_WRITE(T, lane)                              \
    FT_INLINE v##T ft_load_strided_v##T(const E *p, i64 stride, int n) FT_READ(T, lane * stride)     \
    FT_INLINE void ft_store_strided_v##T(E *p, i64 stride, v##T x, int n) FT_WRITE(T, lane * stride) \
    FT_INDEXED(T, E, vi32)                                                                           \
    FT_INDEXED(T, E, vi64)                                                                           \
    FT_PAIRS(T, E)                                                                                   \
    FT_ALIGNED(T, E)

FT_EACH_TYPE(FT_VECTOR_MEMORY)
