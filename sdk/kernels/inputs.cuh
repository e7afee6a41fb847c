// Inputs that are finished on the device.
namespace trainyard::cuda {

KERNEL_INLINE void run(const LookUp& given, float* /*shared*/) {
  const LookUp a = specialised(given);
  const Tile tile(a.tiling, a.whole);
  if (tile.is_idle()) return;
  for (Index row = tile.begin; row < tile.end; ++row) {
    const float* table = a.table + row % a.channels * 256;
    Pack pack = tile.columns.load(a.x, row);
    EACH(i) pack.at[i] = read(table + static_cast<int>(pack.at[i]));
    tile.columns.store(a.y, row, pack);
  }
}

KERNEL_INLINE void run(const UnpackNf4& given, float* /*shared*/) {
  static_assert(kPack == 8, "a pack is the codes of one word");
  const UnpackNf4 a = specialised(given);
  const Tile tile(a.tiling, a.whole);
  if (tile.is_idle()) return;
  for (Index row = tile.begin; row < tile.end; ++row) {
    const unsigned* block = a.blocks + row * 9;
    const unsigned codes = read(block + tile.columns.first / kPack);
    const float scale = read(reinterpret_cast<const float*>(block + 8));
    Pack pack;
    EACH(i) pack.at[i] = scale * read(a.levels + (codes >> 4 * (i ^ 1) & 15));
    tile.columns.store(a.y, row, pack);
  }
}

KERNEL_INLINE void run(const DrawNormal& given, float* /*shared*/) {
  const DrawNormal a = specialised(given);
  const Tile tile(a.tiling, a.whole);
  if (tile.is_idle()) return;
  for (Index row = tile.begin; row < tile.end; ++row) {
    const Bits counter = read(a.counters + row);
    Pack pack;
    _Pragma("unroll") for (int i = 0; i < kPack; i += 2) {
      const Bits drawn = random_bits(counter, (tile.columns.first + i) / 2 + 1);
      const float radius = sqrtf(-2 * logf(static_cast<float>((drawn >> 32) + 1) * 0x1p-32F));
      const float half_turns = static_cast<float>(drawn & 0xffffff) * 0x1p-23F;
      pack.at[i] = radius * cospif(half_turns);
      pack.at[i + 1] = radius * sinpif(half_turns);
    }
    tile.columns.store(a.y, row, pack);
  }
}

}  // namespace trainyard::cuda
