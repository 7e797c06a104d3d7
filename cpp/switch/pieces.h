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

inline void multiply_in_blocks(const SymsumProduct& product) {
  // Three float32 blocks of this side take 7 MiB.
  constexpr int64_t kSide = 768;
  const at::Tensor a = borrow(product.a), b = borrow(product.b), out = borrow(product.out),
                   addend = borrow(product.addend);
  const int64_t rows = a.size(1), depth = a.size(2), columns = b.size(2);
  const int64_t longest = std::min(kSide, std::max({rows, depth, columns}));
  const int64_t items = kSide * kSide / (longest * longest);
  for (int64_t item = 0; item < a.size(0); item += items) {
    const auto block = [&](const at::Tensor& x, int64_t row, int64_t column) {
      return x.slice(0, item, item + items)
          .slice(1, row, row + kSide)
          .slice(2, column, column + kSide);
    };
    for (int64_t row = 0; row < rows; row += kSide) {
      for (int64_t column = 0; column < columns; column += kSide) {
        const at::Tensor to = block(out, row, column);
        at::Tensor sums = at::detail::empty_cpu(to.sizes(), at::kFloat);
        if (product.beta != 0) sums.copy_(block(addend, row, column));
        for (int64_t step = 0; step < depth; step += kSide) {
          at::cpu::baddbmm_(sums, block(a, row, step).to(at::kFloat),
                            block(b, step, column).to(at::kFloat), step ? 1 : product.beta,
                            product.alpha);
        }
        to.copy_(sums);
      }
    }
  }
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
