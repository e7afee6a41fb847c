// Moving tokens, as packing and routed experts do.
namespace trainyard::cuda {

KERNEL_INLINE void run(const GatherRows& given, float* /*shared*/) {
  const GatherRows a = specialised(given);
  const Tile tile(a.tiling, a.whole);
  if (tile.is_idle()) return;
  for (Index row = tile.begin; row < tile.end; ++row) {
    Pack sum{};
    for (Index term = 0; term < a.terms; ++term) {
      const Index source = read(a.sources + row * a.terms + term);
      if (source >= a.rows_of_x) trap();
      if (source < 0) continue;
      const Pack x = tile.columns.load(a.x, source);
      EACH(i) sum.at[i] += x.at[i];
    }
    tile.columns.store(a.y, row, sum);
  }
}

// A block for each expert. Each counts the picks of all experts, to learn where its own begin.
KERNEL_INLINE void run(const Route& a, float* shared) {
  int* counts = reinterpret_cast<int*>(shared);
  int* found_by_warp = counts + kMostExperts;
  const auto expert = static_cast<int>(block_index());
  for (Index i = thread_index(); i < a.experts; i += thread_count()) counts[i] = 0;
  barrier();
  for (Index i = thread_index(); i < a.count; i += thread_count()) {
    const Index pick = read(a.picks + i);
    if (pick < 0 || pick >= a.experts) trap();
    increment_shared(counts + pick);
  }
  barrier();

  const auto tile = static_cast<int>(a.tile);
  Index begin = 0, end = 0;  // In tiles.
  for (int i = 0; i <= expert; ++i) {
    begin = end;
    end += counts[i] == 0 ? 1 : (counts[i] - 1) / tile + 1;
  }
  if (expert == a.experts - 1) end = a.tiles;
  if (thread_index() == 0) write(a.ends + expert, static_cast<int>(end * tile));
  for (Index i = begin + thread_index(); i < end; i += thread_count())
    write(a.owners + i, static_cast<Index>(expert));

  Index next = begin * tile;
  for (Index first = 0; first < a.count; first += thread_count()) {
    const Index i = first + thread_index();
    const bool is_own = i < a.count && read(a.picks + i) == expert;
    const unsigned votes = ballot(is_own);
    if (thread_index() % kWarp == 0) found_by_warp[thread_index() / kWarp] = count_bits(votes);
    barrier();
    Index place = next + count_bits(votes & ((1U << thread_index() % kWarp) - 1));
    for (unsigned warp = 0; warp < thread_count() / kWarp; ++warp) {
      if (warp < thread_index() / kWarp) place += found_by_warp[warp];
      next += found_by_warp[warp];
    }
    barrier();
    if (!is_own) continue;
    write(a.places + i, place);
    write(a.sources + place, i);
  }
  for (Index i = next + thread_index(); i < end * tile; i += thread_count())
    write(a.sources + i, Index{-1});
}

}  // namespace trainyard::cuda
