namespace trainyard::cuda {

/// The activation, and its derivative.
KERNEL_INLINE Pair activation(int kind, float x) {
  if (kind == kRelu) return {x < 0 ? 0 : x, x > 0 ? 1.0F : 0.0F};
  if (kind == kGelu) {
    const float share = 0.5F + 0.5F * erff(x * 0.70710678F);
    return {x * share, share + x * 0.39894228F * fast_exp(-0.5F * x * x)};
  }
  // The others are x * sigmoid(z), since 1 + tanh(u) is 2 * sigmoid(2u).
  const float linear = kind == kSilu ? 1 : kind == kQuickGelu ? 1.702F : 1.59576912F;
  const float cubic = kind == kGeluTanh ? 1.59576912F * 0.044715F * x * x : 0;
  const float share = 1 / (1 + fast_exp(-x * (linear + cubic)));
  return {x * share, share + x * share * (1 - share) * (linear + 3 * cubic)};
}

KERNEL_INLINE void run(const Activate& given, float* /*shared*/) {
  const Activate a = specialised(given);
  const Tile tile(a.tiling, a.whole);
  if (tile.is_idle()) return;
  const Columns& own = tile.columns;
  const Pack bias = own.load(a.bias, 0);
  Pack dbias{};
  for (Index row = tile.begin; row < tile.end; ++row) {
    const Pack x = own.load(a.x, row), factors = own.load(a.factor, row), dy = own.load(a.dy, row);
    Pack y, dx, dfactor;
    EACH(i) {
      const Pair at = activation(a.kind, x.at[i] + bias.at[i]);
      const float factor = a.factor.type == kAbsent ? 1 : factors.at[i];
      y.at[i] = at.first * factor;
      dx.at[i] = dy.at[i] * at.second * factor;
      dfactor.at[i] = dy.at[i] * at.first;
      dbias.at[i] += dx.at[i];
    }
    own.store(a.y, row, y);
    own.store(a.dx, row, dx);
    own.store(a.dfactor, row, dfactor);
  }
  own.store(a.dbias, tile.part, dbias);
}

}  // namespace trainyard::cuda
