// Sums over rows take two launches and no atomics, so they always round the same way.
namespace trainyard::cuda {

KERNEL_INLINE void run(const SumRows& given, float* /*shared*/) {
  const SumRows a = specialised(given);
  const Tile tile(a.tiling, a.whole);
  if (tile.is_idle()) return;
  Pack sum{};
  _Pragma("unroll 4") for (Index row = tile.begin; row < tile.end; ++row) {
    const Pack x = tile.columns.load(a.x, row);
    EACH(i) sum.at[i] += x.at[i];
  }
  tile.columns.store(a.sums, tile.part, sum);
}

KERNEL_INLINE void sum_parts(const SumParts& a, const SumParts::Sum& sum, float* shared) {
  if (sum.parts.type == kAbsent) return;
  constexpr int kLanes = SumParts::kColumns / kPack;  // The threads that share one part.
  const Index sample = block_index() / a.chunks % a.samples;
  const unsigned lane = thread_index() % kLanes;
  const Columns own =
      columns_at(static_cast<Index>(block_index() % a.chunks) * SumParts::kColumns + lane * kPack,
                 a.width, a.whole);
  Pack total{};
  for (Index part = thread_index() / kLanes; part < a.parts && own.count > 0;
       part += thread_count() / kLanes) {
    const Pack some = own.load(sum.parts, sample * a.parts + part);
    EACH(i) total.at[i] += some.at[i];
  }
  EACH(i) {
    for (int lanes = kLanes; lanes < kWarp; lanes *= 2)
      total.at[i] += shuffle_xor(total.at[i], lanes);
    if (thread_index() % kWarp < kLanes)
      shared[thread_index() / kWarp * SumParts::kColumns + lane * kPack + i] = total.at[i];
  }
  barrier();
  if (thread_index() >= kLanes || own.count <= 0) return;
  total = sum.adds ? own.load(sum.total, sample) : Pack{};
  for (unsigned warp = 0; warp < thread_count() / kWarp; ++warp) {
    EACH(i) total.at[i] += shared[warp * SumParts::kColumns + lane * kPack + i];
  }
  own.store(sum.total, sample, total);
}

KERNEL_INLINE void run(const SumParts& given, float* shared) {
  const SumParts a = specialised(given);
  const unsigned which = block_index() / a.chunks / a.samples;
  if (which == 0) sum_parts(a, a.first, shared);
  if (which == 1) sum_parts(a, a.second, shared);
  if (which == 2) sum_parts(a, a.third, shared);
}

}  // namespace trainyard::cuda
