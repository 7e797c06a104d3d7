// Calling the Rust kernels with torch's tensors, threads and exceptions.
#pragma once

#include <ATen/core/Tensor.h>
#include <symsum/symsum.h>

#include <optional>

namespace symsum::abi {

/// The kernels' name for `dtype`, if they have it.
std::optional<SymsumDtype> dtype(at::ScalarType dtype);

inline bool is_float(at::ScalarType type) {
  return type == at::kFloat || type == at::kDouble || type == at::kHalf || type == at::kBFloat16;
}

/// A CPU tensor as an argument. It borrows the tensor, and converts to the pointer that C takes.
struct Argument {
  SymsumTensor view;
  operator const SymsumTensor*() const { return &view; }
};

/// A tensor on any device, for an entry that looks only at sizes and strides.
Argument layout(const at::Tensor& tensor);
Argument in(const at::Tensor& tensor);
Argument out(const at::Tensor& tensor);
/// An output that has just been allocated, and so gains from huge pages.
Argument fresh(const at::Tensor& tensor);

/// Torch's own thread pool.
const SymsumExecutor* threads();

/// Refuses a tensor, on any device, that has several elements at one address.
void check_overlap(const char* op, const at::Tensor& x);

/// Throws what torch would for a failed call, naming `op`.
void check(const char* op, SymsumStatus status);

}  // namespace symsum::abi
