namespace trainyard::cuda {

// A thread has eight pairs of channels, which lie in two packs.
KERNEL_INLINE void run(const Rotate& given, float* /*shared*/) {
  const Rotate a = specialised(given);
  const int half = a.width / 2;
  const int pieces = (a.width + 2 * kPack - 1) / (2 * kPack);  // Of a head.
  const int items = (a.first.count + a.second.count + a.third.count) * pieces;
  for (Index token = block_index(); token < a.tokens; token += block_count()) {
    for (auto item = static_cast<int>(thread_index()); item < items;
         item += static_cast<int>(thread_count())) {
      int head = item / pieces;
      const int group = head < a.first.count ? 0 : head < a.first.count + a.second.count ? 1 : 2;
      head -= (group > 0 ? a.first.count : 0) + (group > 1 ? a.second.count : 0);
      const auto pick = [&](const Array& first, const Array& second, const Array& third) {
        return Array{group == 0   ? first.data
                     : group == 1 ? second.data
                                  : third.data,
                     group == 0   ? first.stride
                     : group == 1 ? second.stride
                                  : third.stride,
                     a.first.from.type};
      };
      const Array from = pick(a.first.from, a.second.from, a.third.from);
      const Array to = pick(a.first.to, a.second.to, a.third.to);

      const Index start = static_cast<Index>(head) * a.width, end = start + a.width;
      const int pair = item % pieces * kPack;
      const Columns one = a.adjacent ? columns_at(start + 2 * pair, end, a.whole)
                                     : columns_at(start + pair, start + half, a.whole);
      const Columns other = columns_at(one.first + (a.adjacent ? kPack : half), end, a.whole);
      Pack x = one.load(from, token);
      Pack y = other.count > 0 ? other.load(from, token) : Pack{};
      if (a.cos.type != kAbsent && group < a.turned) {
        const Columns pairs = columns_at(pair, half, a.whole && half % kPack == 0);
        const Pack cos = pairs.load(a.cos, token % a.positions);
        const Pack sin = pairs.load(a.sin, token % a.positions);
        EACH(i) {
          Pack& holder = i < kPack / 2 ? x : y;
          float& real = a.adjacent ? holder.at[2 * i % kPack] : x.at[i];
          float& imaginary = a.adjacent ? holder.at[2 * i % kPack + 1] : y.at[i];
          const float before = real;
          real = real * cos.at[i] - imaginary * a.sign * sin.at[i];
          imaginary = imaginary * cos.at[i] + before * a.sign * sin.at[i];
        }
      }
      one.store(to, token, x);
      if (other.count > 0) other.store(to, token, y);
    }
  }
}

}  // namespace trainyard::cuda
