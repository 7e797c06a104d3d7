// Torch's own kernels, run on a piece of a call at a time, so that the copies stay small.
#pragma once

#include <ATen/CPUFunctions.h>
#include <ATen/ops/from_blob.h>

#include "../support/abi.h"
#include "../support/private.h"

namespace symsum::overrides {

/// A tensor on memory that an override has lent.
inline at::Tensor borrow(const SymsumTensor& x) {
  return at::from_blob(x.data, {x.sizes, x.rank}, {x.strides, x.rank}, abi::scalar_type(x.dtype));
}

inline void top_of_some_rows(const SymsumTop& top) {
  constexpr int64_t kElements = 1 << 18, kRowsForThreads = 8;
  const at::Tensor x = borrow(top.x), numbers = borrow(top.numbers);
  at::Tensor values = borrow(top.values), indices = borrow(top.indices);
  for (const at::Tensor& some : numbers.split(std::max(kElements / x.size(1), kRowsForThreads))) {
    const auto [found, places] =
        at::cpu::topk(at::cpu::index_select(x, 0, some), values.size(1), 1, top.largest);
    at::cpu::index_copy_(values, 0, some, found);
    at::cpu::index_copy_(indices, 0, some, places);
  }
}

}  // namespace symsum::overrides
