// AES-256-GCM's parts as separate kernels, over records of 1 MiB. cipher_rates.py checks and times them.
//
// Every kernel is persistent, with 1024 threads a block and more than half of an SM's shared memory, so a
// grid of n blocks occupies exactly n SMs. Tables are laid out so that no lookup has a bank conflict.

typedef unsigned int u32;
typedef unsigned long long u64;

#define THREADS 1024
#define RECORD_BLOCKS 65536
#define HASH_LANES 256  // threads that share one record's GHASH
#define KERNEL extern "C" __global__ void __launch_bounds__(THREADS, 1)

__constant__ u32 round_keys[60];
__constant__ u32 nonce_prefix[2];  // a record's nonce is these 8 bytes, then its index
extern __shared__ uint4 tables[];

__device__ __forceinline__ u32 swap_bytes(u32 word) { return __byte_perm(word, 0, 0x0123); }

__device__ __forceinline__ uint4 operator^(uint4 a, uint4 b) {
    return make_uint4(a.x ^ b.x, a.y ^ b.y, a.z ^ b.z, a.w ^ b.w);
}

// Four round tables, each repeated in all 32 banks: [table / 2][byte value][table % 2][lane].
__device__ void load_round_tables(const u32* first_table) {
    for (u32 i = threadIdx.x; i < 4 * 256 * 32; i += THREADS) {
        u32 table = (i >> 14) * 2 + (i >> 5 & 1), entry = first_table[i >> 6 & 255];
        ((u32*)tables)[i] = __funnelshift_l(entry, entry, 8 * table);
    }
    __syncthreads();
}

// Rows are 256 bytes apart, so one byte permutation makes the address.
template <int table, int byte>
__device__ __forceinline__ u32 look_up(u32 word) {
    u32 offset = __byte_perm(word, (threadIdx.x & 31) * 4, 0x5504 | byte << 4);
    return *(const u32*)((const char*)tables + offset + (table >> 1) * 65536 + (table & 1) * 128);
}

__device__ __forceinline__ u32 round_column(u32 a, u32 b, u32 c, u32 d) {
    return look_up<0, 0>(a) ^ look_up<1, 1>(b) ^ look_up<2, 2>(c) ^ look_up<3, 3>(d);
}

// The last round has no MixColumns: take each byte from a table that holds the bare S-box there.
__device__ __forceinline__ u32 last_column(u32 a, u32 b, u32 c, u32 d) {
    u32 low = __byte_perm(look_up<2, 0>(a), look_up<3, 1>(b), 0x0050);
    u32 high = __byte_perm(look_up<0, 2>(c), look_up<1, 3>(d), 0x7200);
    return __byte_perm(low, high, 0x7610);
}

__device__ __forceinline__ uint4 round_key(int round) {
    const u32* key = round_keys + 4 * round;
    return make_uint4(key[0], key[1], key[2], key[3]);
}

__device__ __forceinline__ uint4 keystream_block(u64 block) {
    u32 record = block / RECORD_BLOCKS, counter = block % RECORD_BLOCKS + 2;
    uint4 s = make_uint4(nonce_prefix[0], nonce_prefix[1], swap_bytes(record), swap_bytes(counter)) ^ round_key(0);
#pragma unroll
    for (int round = 1; round < 14; ++round)
        s = make_uint4(round_column(s.x, s.y, s.z, s.w), round_column(s.y, s.z, s.w, s.x),
                       round_column(s.z, s.w, s.x, s.y), round_column(s.w, s.x, s.y, s.z)) ^ round_key(round);
    return make_uint4(last_column(s.x, s.y, s.z, s.w), last_column(s.y, s.z, s.w, s.x),
                      last_column(s.z, s.w, s.x, s.y), last_column(s.w, s.x, s.y, s.z)) ^ round_key(14);
}

#define FOR_EACH_BLOCK(i, records) \
    for (u64 i = blockIdx.x * THREADS + threadIdx.x; i < (u64)records * RECORD_BLOCKS; i += gridDim.x * THREADS)

KERNEL keystream(const u32* first_table, uint4* ready, u32 records, u32 passes) {
    load_round_tables(first_table);
    for (u32 pass = 0; pass < passes; ++pass) FOR_EACH_BLOCK(i, records) ready[i] = keystream_block(i);
}

KERNEL aes_ctr(const u32* first_table, const uint4* __restrict__ data, uint4* __restrict__ out, u32 records) {
    load_round_tables(first_table);
    FOR_EACH_BLOCK(i, records) out[i] = data[i] ^ keystream_block(i);
}

KERNEL keystream_xor(const uint4* __restrict__ ready, const uint4* __restrict__ data, uint4* __restrict__ out, u32 records) {
#pragma unroll 4
    FOR_EACH_BLOCK(i, records) out[i] = data[i] ^ ready[i];
}

// Multiplies by H^HASH_LANES, from a table [byte value][byte position]. Neighbouring threads visit the
// positions in different orders, which keeps them in different banks.
__device__ __forceinline__ uint4 times_stride_key(uint4 y) {
    uint4 product = make_uint4(0, 0, 0, 0);
#pragma unroll
    for (u32 step = 0; step < 8; ++step) {
        u32 position = step ^ (threadIdx.x & 7);
        product = product ^ tables[(__byte_perm(y.x, y.y, position) & 255) * 16 + position] ^
                  tables[(__byte_perm(y.z, y.w, position) & 255) * 16 + position + 8];
    }
    return product;
}

__device__ __forceinline__ uint4 swap_bytes(uint4 v) {
    return make_uint4(swap_bytes(v.x), swap_bytes(v.y), swap_bytes(v.z), swap_bytes(v.w));
}

// Bit by bit; once for each thread and record.
__device__ uint4 field_product(uint4 left, uint4 right) {
    uint4 a = swap_bytes(left), b = swap_bytes(right), product = make_uint4(0, 0, 0, 0);
    u32 words[4] = {a.x, a.y, a.z, a.w};
#pragma unroll
    for (int word = 0; word < 4; ++word)
        for (int bit = 31; bit >= 0; --bit) {
            u32 take = 0 - (words[word] >> bit & 1), carry = 0 - (b.w & 1);
            product = product ^ make_uint4(b.x & take, b.y & take, b.z & take, b.w & take);
            b = make_uint4(b.x >> 1 ^ (carry & 0xE1000000), __funnelshift_r(b.y, b.x, 1),
                           __funnelshift_r(b.z, b.y, 1), __funnelshift_r(b.w, b.z, 1));
        }
    return swap_bytes(product);
}

// Leaves one partial digest for each warp. Their XOR is the record's GHASH, short of the length block.
template <bool apply_keystream>
__device__ __forceinline__ void hash_records(const uint4* stride_table, const uint4* lane_keys,
                                             const uint4* __restrict__ ready, const uint4* __restrict__ data,
                                             uint4* __restrict__ out, uint4* digests, u32 records) {
    for (u32 i = threadIdx.x; i < 256 * 16; i += THREADS) tables[i] = stride_table[i];
    __syncthreads();
    u32 thread = blockIdx.x * THREADS + threadIdx.x, lane = thread % HASH_LANES;
    for (u32 record = thread / HASH_LANES; record < records; record += gridDim.x * THREADS / HASH_LANES) {
        uint4 y = make_uint4(0, 0, 0, 0);
#pragma unroll 2
        for (u32 step = 0; step < RECORD_BLOCKS / HASH_LANES; ++step) {
            u64 i = (u64)record * RECORD_BLOCKS + step * HASH_LANES + lane;
            uint4 block = data[i];
            if (apply_keystream) out[i] = block = block ^ ready[i];
            y = times_stride_key(y) ^ block;
        }
        y = field_product(y, lane_keys[lane]);
        y = make_uint4(__reduce_xor_sync(~0u, y.x), __reduce_xor_sync(~0u, y.y), __reduce_xor_sync(~0u, y.z),
                       __reduce_xor_sync(~0u, y.w));
        if (lane % 32 == 0) digests[(record * HASH_LANES + lane) / 32] = y;
    }
}

KERNEL ghash(const uint4* stride_table, const uint4* lane_keys, const uint4* data, uint4* digests, u32 records) {
    hash_records<false>(stride_table, lane_keys, 0, data, 0, digests, records);
}

KERNEL keystream_seal(const uint4* stride_table, const uint4* lane_keys, const uint4* ready, const uint4* data,
                uint4* out, uint4* digests, u32 records) {
    hash_records<true>(stride_table, lane_keys, ready, data, out, digests, records);
}
