// The overrides of max pooling and its backward pass.
#pragma once

#include "thresholds.h"

namespace symsum::overrides {

using Sides = at::IntArrayRef;

/// Torch's arguments as the kernels take them.
struct Pooling {
  SymsumWindow window;
  at::DimVector sizes;
  at::MemoryFormat format;

  /// Throws unless torch would take them too, and the window is not dilated.
  Pooling(const Tensor& x, Sides size, Sides stride, Sides padding, Sides dilation, bool ceil_mode)
      : sizes(x.sizes()), format(x.suggest_memory_format()) {
    TORCH_CHECK(x.dim() == 3 || x.dim() == 4);
    for (const int axis : {0, 1}) {
      const auto side = [axis](Sides sides) {
        TORCH_CHECK(sides.size() == 1 || sides.size() == 2);
        return axis == 0 ? sides.front() : sides.back();
      };
      const int64_t k = side(size), s = side(stride.empty() ? size : stride), p = side(padding);
      TORCH_CHECK(k > 0 && k <= 32 && s > 0 && s <= 32 && p >= 0 && p <= k / 2 &&
                  side(dilation) == 1);
      window.size[axis] = k, window.stride[axis] = s, window.padding[axis] = p;
      int64_t& count = sizes[x.dim() - 2 + axis];
      const int64_t length = count, room = length + 2 * p - k + (ceil_mode ? s - 1 : 0);
      TORCH_CHECK(room >= 0);
      // The last window must start inside the image, or in the padding before it.
      count = room / s + (room / s * s < length + p);
    }
  }
};

inline Tensor batched(const Tensor& x) { return x.dim() == 3 ? x.unsqueeze(0) : x; }

inline Outcomes<2> max_pool(Attempt& call, const Tensor& x, Sides size, Sides stride, Sides padding,
                            Sides dilation, bool ceil_mode) {
  if (call.is_small(x.numel())) return kSmall;
  if (!abi::is_float(x.scalar_type())) return kDtype;
  if (std::ranges::count(dilation, 1) < std::ssize(dilation)) return kArguments;
  const Pooling pool(x, size, stride, padding, dilation, ceil_mode);
  const bool last = pool.format == at::MemoryFormat::ChannelsLast;
  if (!call.reaches(pool_threshold(pool.window, pool.sizes, last))) return kTorchIsFast;
  const Tensor out = in_format(pool.sizes, x.scalar_type(), pool.format),
               indices = in_format(pool.sizes, at::kLong, pool.format);
  run(symsum_max_pool(abi::in(batched(x)), pool.window, abi::fresh(batched(out)),
                      abi::fresh(batched(indices)), call.threads()));
  return {out, indices};
}

inline Outcome max_pool_backward(Attempt& call, const Tensor& grad, const Tensor& x, Sides size,
                                 Sides stride, Sides padding, Sides dilation, bool ceil_mode,
                                 const Tensor& indices) {
  if (call.is_small(x.numel())) return kSmall;
  if (!abi::is_float(x.scalar_type())) return kDtype;
  const Pooling pool(x, size, stride, padding, dilation, ceil_mode);
  if (grad.sizes() != Sides(pool.sizes)) return kRefused;
  if (!call.reaches(unpool_threshold(x))) return kTorchIsFast;
  const Tensor out = in_format(x.sizes(), x.scalar_type(), pool.format);
  run(symsum_max_pool_backward(abi::in(batched(grad)), abi::in(batched(indices)),
                               abi::fresh(batched(out)), call.threads()));
  return out;
}

}  // namespace symsum::overrides
