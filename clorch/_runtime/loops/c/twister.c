// The Mersenne Twister MT19937 (Matsumoto and Nishimura, 1998), a vector of words at a time.

#define KEY_WORDS 624
#define PARTNER 397

// key, words. Fills whole blocks of words, and leaves the key of the last.
static bool twist(const Array *arguments) {
    // Each new word follows the old ones, so that no index wraps around.
    uint32_t stream[2 * KEY_WORDS];
    uint32_t *out = (uint32_t *)arguments[1].data;
    memcpy(stream, arguments[0].data, sizeof stream / 2);
    for (long blocks = arguments[1].size / (sizeof stream / 2); blocks; blocks--) {
        for (int i = 0; i < KEY_WORDS; i += LANES, out += LANES) {
            Words own, next, partner;
            memcpy(&own, stream + i, sizeof own);
            memcpy(&next, stream + i + 1, sizeof own);
            memcpy(&partner, stream + i + PARTNER, sizeof own);
            Words word = partner ^ ((own & 0x80000000) | (next & 0x7fffffff)) >> 1 ^ (-(next & 1) & 0x9908b0df);
            memcpy(stream + KEY_WORDS + i, &word, sizeof word);
            word ^= word >> 11;
            word ^= word << 7 & 0x9d2c5680;
            word ^= word << 15 & 0xefc60000;
            word ^= word >> 18;
            memcpy(out, &word, sizeof word);
        }
        memcpy(stream, stream + KEY_WORDS, sizeof stream / 2);
    }
    memcpy(arguments[0].data, stream, sizeof stream / 2);
    return true;
}

// out, words, p. Whether each pair of words, as a float64 in [0, 1), is below p.
static bool are_below(const Array *arguments) {
    const uint32_t *words = (const uint32_t *)arguments[1].data;
    uint64_t limit = ceil(arguments[2].number * 0x1p53);
    uint8_t *out = (uint8_t *)arguments[0].data;
    for (long i = 0, count = arguments[0].size; i < count; i++)
        out[i] = ((uint64_t)(words[2 * i] & 0x1fffff) << 32 | words[2 * i + 1]) < limit;
    return true;
}
