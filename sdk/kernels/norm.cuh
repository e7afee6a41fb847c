// A row is read more than once, but from the L1 cache after the first time.
namespace trainyard::cuda {

KERNEL_INLINE void run(const Norm& given, float* shared) {
  const Norm a = specialised(given);
  const Tile tile(a.tiling, a.whole);
  const Index width = a.tiling.width;
  for (Index row = tile.begin; row < tile.end; ++row) {
    const auto sum_at = [&](const Columns& columns) {
      Pack sum = columns.load(a.x, row);
      if (a.branch.type == kAbsent) return sum;
      const Pack branch = columns.load(a.branch, row);
      const Pack gate = columns.load(a.gate, tile.sample);
      EACH(i) {
        sum.at[i] = fmaf(a.gate.type == kAbsent ? 1 : gate.at[i], branch.at[i], sum.at[i]);
        // The norm is that of the sum as it is stored.
        if (a.sum.type != kFloat) sum.at[i] = widened(narrowed(sum.at[i], a.sum.type), a.sum.type);
      }
      return sum;
    };
    float mean = 0, scale = 1;
    if (a.y.type != kAbsent && !a.rms) {
      along_row(width, a.whole, [&](const Columns& columns) {
        const Pack sum = sum_at(columns);
        EACH(i) mean += sum.at[i];
      });
      mean = sum_over_block({mean, 0}, shared).first / static_cast<float>(width);
    }
    if (a.y.type != kAbsent) {
      float squares = 0;
      along_row(width, a.whole, [&](const Columns& columns) {
        const Pack sum = sum_at(columns);
        EACH(i) squares += columns.has(i) ? (sum.at[i] - mean) * (sum.at[i] - mean) : 0;
      });
      squares = sum_over_block({squares, 0}, shared).first;
      scale = 1 / sqrtf(squares / static_cast<float>(width) + a.eps);
      if (tile.columns.first == 0) write(a.scales + row, scale);
    }
    if (tile.is_idle()) continue;

    const Pack sum = sum_at(tile.columns);
    const Pack weight = tile.columns.load(a.weight, tile.sample);
    Pack unit, y = tile.columns.load(a.bias, tile.sample);
    EACH(i) {
      unit.at[i] = (sum.at[i] - mean) * scale;
      y.at[i] += unit.at[i] * (weight.at[i] + a.offset);
    }
    tile.columns.store(a.unit, row, unit);
    tile.columns.store(a.sum, row, sum);
    tile.columns.store(a.y, row, y);
  }
}

KERNEL_INLINE void run(const NormBackward& given, float* shared) {
  const NormBackward a = specialised(given);
  const Tile tile(a.tiling, a.whole);
  const Columns& own = tile.columns;
  const bool normalises = a.dy.type != kAbsent;
  Pack dweight{}, dbias{}, dgate{};
  for (Index row = tile.begin; row < tile.end; ++row) {
    // Asked for first, so that it arrives while the block adds up.
    Pack d = tile.is_idle() ? Pack{} : own.load(a.dsum, row);
    const float scale = normalises ? read(a.scales + row) : 0;
    Pair totals{};
    if (normalises) {
      along_row(a.tiling.width, a.whole, [&](const Columns& columns) {
        const Pack unit = columns.load(a.unit, row), dy = columns.load(a.dy, row);
        const Pack weight = columns.load(a.weight, tile.sample);
        EACH(i) {
          const float dunit = dy.at[i] * (weight.at[i] + a.offset);
          totals.first += dunit;
          totals.second += dunit * unit.at[i];
        }
      });
      totals = sum_over_block(totals, shared);
    }
    if (tile.is_idle()) continue;

    if (normalises) {
      const Pack unit = own.load(a.unit, row), dy = own.load(a.dy, row);
      const Pack weight = own.load(a.weight, tile.sample);
      const float share = 1 / static_cast<float>(a.tiling.width);
      EACH(i) {
        const float common = ((a.rms ? 0 : totals.first) + unit.at[i] * totals.second) * share;
        d.at[i] += (dy.at[i] * (weight.at[i] + a.offset) - common) * scale;
        dweight.at[i] += dy.at[i] * unit.at[i];
        dbias.at[i] += dy.at[i];
      }
    }
    own.store(a.dx, row, d);
    if (a.gate.type != kAbsent) {
      const Pack gate = own.load(a.gate, tile.sample), branch = own.load(a.branch, row);
      EACH(i) {
        dgate.at[i] += d.at[i] * branch.at[i];
        d.at[i] *= gate.at[i];
      }
    }
    own.store(a.dbranch, row, d);
  }
  if (tile.is_idle()) return;
  own.store(a.dweight, tile.part, dweight);
  own.store(a.dbias, tile.part, dbias);
  own.store(a.dgate, tile.part, dgate);
}

}  // namespace trainyard::cuda
