/* A module's main program. It runs one launch in several orders, and requires that they agree.
 *
 *   module                                                            writes the globals' first contents
 *   module KERNEL GRID BLOCK SHARED_BYTES COUNT SIZE... [INDEX OFFSET]...
 *   module --count MOST KERNEL GRID BLOCK SHARED_BYTES COUNT FILE... [INDEX OFFSET]...
 *
 * A launch has COUNT allocations, and each argument points into one, or with INDEX -1 is the number OFFSET.
 * The globals and then the allocations are read from stdin. Afterwards each is written to stdout as a byte 1 and its contents, or as 0 if unchanged.
 *
 * To count, it runs at most MOST blocks, once. The allocations are then files, changed in place.
 */
#include <fcntl.h>
#include <sanitizer/asan_interface.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>
#ifdef __x86_64__
#include <xmmintrin.h>
#endif

#include "scheduler.h"

/* The linker's names for the ends of the section, if the module has one. */
extern __attribute__((weak)) volatile char __start_static_shared[], __stop_static_shared[];

namespace executor {
namespace {

constexpr long MAX_BLOCKS = INT32_MAX, MAX_SHARED_BYTES = 227 << 10; /* an H100's, for a kernel that opts in */
constexpr size_t ALLOCATION_ALIGNMENT = 256; /* as cudaMalloc's */

struct Order {
    const char *name;
    enum { forward, reverse, shuffled } kind;
    char poison; /* NaN in the first order. It varies so that an integer read too early shows as well. */
};
constexpr Order ORDERS[] = {
    {"forward", Order::forward, '\xff'},
    {"reverse", Order::reverse, '\x7f'},
    {"shuffled", Order::shuffled, '\xc3'},
};

/* Memory that a kernel may change, and its contents before and after the first order: one copy if equal. */
struct Region {
    Memory memory;
    char *before, *after;
};

const Order *current_order;
Memory dynamic_shared;
Region *regions; /* the globals, the allocations, and an empty entry */

template <class T> T *array_of(size_t count) { return (T *)calloc(count + 1, sizeof(T)); }

Memory allocate(const char *name, size_t size) {
    void *bytes;
    if (posix_memalign(&bytes, ALLOCATION_ALIGNMENT, size)) fail("no memory for %zu bytes", size);
    if (!size) __asan_poison_memory_region(bytes, 1); /* the sanitizer rounds 0 up */
    return {name, (char *)bytes, size};
}

Region receive(const Memory &memory) {
    char *const contents = array_of<char>(memory.size);
    Region region{memory, contents, contents};
    if (fread(region.before, 1, memory.size, stdin) != memory.size)
        fail("the input ends within %s", memory.name);
    return region;
}

Region in_place(const Memory &memory) { return {memory, memory.bytes, memory.bytes}; }

Memory map_file(const char *path) {
    const int file = open(path, O_RDWR);
    const size_t size = lseek(file, 0, SEEK_END);
    void *const bytes = mmap(nullptr, size ? size : 1, PROT_READ | PROT_WRITE, MAP_SHARED, file, 0);
    if (bytes == MAP_FAILED) fail("cannot map %s", path);
    return {path, (char *)bytes, size};
}

void arrange(unsigned *indices, unsigned count, const Order &order) {
    static uint64_t seed;
    for (unsigned i = 0; i < count; i++) {
        indices[i] = order.kind == Order::reverse ? count - 1 - i : i;
        if (order.kind != Order::shuffled) continue;
        seed = seed * 6364136223846793005 + 1442695040888963407;
        const unsigned other = (seed >> 32) * (i + 1) >> 32;
        indices[i] = indices[other];
        indices[other] = i;
    }
}

/* Not by memset, which would report the red zones that pad each static array to whole words. */
void poison_shared_memory(char poison) {
    auto *const end = (volatile uint64_t *)__stop_static_shared;
    for (auto *word = (volatile uint64_t *)__start_static_shared; word < end; word++)
        *word = (uint8_t)poison * 0x0101010101010101u;
    memset(dynamic_shared.bytes, poison, dynamic_shared.size);
}

/* The section holds every kernel's arrays, so only what this block wrote is known to count against it. */
void check_shared_total(char poison) {
    if (dynamic_shared.size + (__stop_static_shared - __start_static_shared) <= MAX_SHARED_BYTES) return;
    size_t written = 0;
    for (volatile char *byte = __start_static_shared; byte != __stop_static_shared; byte++)
        written += *byte != poison;
    if (dynamic_shared.size + written > MAX_SHARED_BYTES)
        fail("%zu bytes of dynamic and at least %zu of static shared memory exceed the limit of %ld",
             dynamic_shared.size, written, MAX_SHARED_BYTES);
}

void run_grid(const Kernel &kernel, char *const *arguments, const Order &order) {
    unsigned *blocks = array_of<unsigned>(gridDim.x), threads[MAX_THREADS];
    arrange(blocks, gridDim.x, order);
    current_order = &order;
    for (unsigned turn = 0; turn < gridDim.x; turn++) {
        blockIdx.x = blocks[turn];
        arrange(threads, blockDim.x, order);
        poison_shared_memory(order.poison);
        run_block(kernel, arguments, threads);
        check_shared_total(order.poison);
    }
    current_order = nullptr;
    free(blocks);
}

void run_in_every_order(const Kernel &kernel, char *const *arguments) {
    for (Order order : ORDERS) {
        if (getenv("ONE_POISON")) order.poison = ORDERS[0].poison;
        for (const Region *region = regions; region->before; region++) {
            const auto &[name, bytes, size] = region->memory;
            if (memcmp(bytes, region->before, size))
                memcpy(bytes, region->before, size); /* only then, as a global may be const */
        }
        run_grid(kernel, arguments, order);
        for (Region *region = regions; region->before; region++) {
            const auto &[name, bytes, size] = region->memory;
            if (!memcmp(bytes, region->after, size)) continue;
            if (order.kind == ORDERS[0].kind) {
                region->after = (char *)memcpy(array_of<char>(size), bytes, size);
                continue;
            }
            size_t at = 0;
            while (bytes[at] == region->after[at]) at++;
            fail("thread orders disagree at byte %zu of %s, %s against %s: a race, or a read of unwritten "
                 "shared memory", at, name, order.name, ORDERS[0].name);
        }
    }
}

/* Cuts the grid into equal stretches, and runs the middle block of each. */
void count_sample(const Kernel &kernel, char *const *arguments, uint64_t most_blocks) {
    unsigned threads[MAX_THREADS];
    current_order = ORDERS;
    arrange(threads, blockDim.x, *current_order);
    is_counting = true;
    const uint64_t blocks = most_blocks < gridDim.x ? most_blocks : gridDim.x;
    for (uint64_t stretch = 0; stretch < blocks; stretch++) {
        blockIdx.x = (2 * stretch + 1) * gridDim.x / (2 * blocks);
        poison_shared_memory(current_order->poison);
        run_block(kernel, arguments, threads);
        count_block();
    }
    print_counts();
}

const Kernel &find_kernel(const char *name) {
    for (const Kernel *kernel = kernels; kernel->name; kernel++)
        if (!strcmp(kernel->name, name)) return *kernel;
    fail("the module has no extern \"C\" kernel of that name");
}

long within_limit(const char *text, long low, long high, const char *what) {
    const long value = atol(text);
    if (value < low || value > high) fail("%ld %s: the limit is from %ld to %ld", value, what, low, high);
    return value;
}

/* As -ftz=true does, for operands and results. */
void flush_subnormals() {
#ifdef __x86_64__
    _mm_setcsr(_mm_getcsr() | 0x8040);
#else
    __builtin_aarch64_set_fpcr(__builtin_aarch64_get_fpcr() | 1 << 24);
#endif
}

void launch(char **word, char **end) {
    long counted_blocks = 0;
    if (!strcmp(*word, "--count")) {
        counted_blocks = within_limit(word[1], 1, MAX_BLOCKS, "blocks to count");
        word += 2;
    }
    const Kernel &kernel = find_kernel(*word++);
    gridDim.x = within_limit(*word++, 1, MAX_BLOCKS, "blocks");
    const unsigned most_threads = kernel.launch_bound < MAX_THREADS ? kernel.launch_bound : MAX_THREADS;
    blockDim.x = within_limit(*word++, 1, most_threads, "threads in a block");
    const size_t shared_bytes = within_limit(*word++, 0, MAX_SHARED_BYTES, "bytes of shared memory");
    dynamic_shared = allocate("shared memory", shared_bytes);

    const size_t allocation_count = atol(*word++);
    size_t global_count = 0;
    while (globals[global_count].name) global_count++;
    regions = array_of<Region>(global_count + allocation_count);
    Region *allocations = regions + global_count;
    for (size_t i = 0; i < global_count; i++) regions[i] = (counted_blocks ? in_place : receive)(globals[i]);
    for (size_t i = 0; i < allocation_count; i++, word++)
        allocations[i] =
            counted_blocks ? in_place(map_file(*word)) : receive(allocate("an allocation", atol(*word)));

    const size_t argument_count = (end - word) / 2;
    if (argument_count != kernel.parameters)
        fail("takes %zu arguments, not %zu", kernel.parameters, argument_count);
    char **arguments = array_of<char *>(argument_count);
    for (size_t i = argument_count; i--;) {
        if (atol(word[2 * i]) < 0) {
            arguments[i] = (char *)atol(word[2 * i + 1]);
            continue;
        }
        Memory &memory = allocations[atol(word[2 * i])].memory;
        arguments[i] = memory.bytes + atol(word[2 * i + 1]);
        asprintf((char **)&memory.name, "the allocation of argument %zu", i);
    }

    flush_subnormals();
    if (counted_blocks) return count_sample(kernel, arguments, counted_blocks);
    run_in_every_order(kernel, arguments);
    for (const Region *region = regions; region->before; region++) {
        putchar(region->after != region->before);
        if (region->after != region->before) fwrite(region->after, 1, region->memory.size, stdout);
    }
}

void say_where() {
    if (current_order)
        fprintf(stderr, "in block %u, thread %u, in %s order\n", blockIdx.x, threadIdx.x,
                current_order->name);
}

}  // namespace

Space space_of(const void *start, size_t size) {
    const auto within = [=](const volatile char *bytes, size_t extent) {
        return size <= extent && (uintptr_t)start - (uintptr_t)bytes <= extent - size;
    };
    if (within(dynamic_shared.bytes, dynamic_shared.size)) return Space::shared;
    if (within(__start_static_shared, __stop_static_shared - __start_static_shared))
        return __asan_region_is_poisoned((void *)start, size) ? Space::other : Space::shared;
    for (const Region *region = regions; region->before; region++)
        if (within(region->memory.bytes, region->memory.size)) return Space::global;
    return Space::other;
}

char poison() { return current_order->poison; }

void fail(const char *format, ...) {
    va_list values;
    va_start(values, format);
    vfprintf(stderr, format, values);
    va_end(values);
    fputc('\n', stderr);
    say_where();
    _exit(1);
}

}  // namespace executor

char *ft_shared_memory() { return executor::dynamic_shared.bytes; }

/* The sanitizers call these before they report. */
extern "C" void __asan_on_error() { executor::say_where(); }
extern "C" void __ubsan_on_report() { executor::say_where(); }

int main(int count, char **words) {
    if (count > 1) {
        executor::launch(words + 1, words + count);
        return 0;
    }
    for (const executor::Memory *global = executor::globals; global->name; global++) {
        fwrite(&global->size, sizeof global->size, 1, stdout);
        fwrite(global->bytes, 1, global->size, stdout);
    }
}
