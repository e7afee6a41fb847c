// The convolutional encoder and decoder of a VQ model, under Janus's tensor names.
#pragma once

#include <trainyard/trainyard.hpp>

namespace trainyard::vq {

/// By default Janus-Pro's VQ-16.
struct Shape {
  std::int64_t channels = 3;
  std::vector<std::int64_t> widths{128, 128, 256, 256, 512};
  std::int64_t blocks = 2;
  std::int64_t groups = 32;
  std::int64_t latent_width = 256;
};

/// Steps that run one after another.
class Coder : public torch::nn::Module {
 public:
  enum class Direction : std::uint8_t { encodes, decodes };
  Coder(const Shape& shape, Direction direction);

  at::Tensor forward(at::Tensor x) const;

 private:
  /// With attention after it, if that has a name.
  void add_residual(const std::string& name, std::int64_t outputs,
                    const std::string& attention = "");
  void add_middle();
  void add_conv(const std::string& name, std::int64_t outputs);

  std::int64_t groups_;
  std::int64_t width_;  // After the steps so far.
  std::vector<std::function<at::Tensor(const at::Tensor&)>> steps_;
};

}  // namespace trainyard::vq
