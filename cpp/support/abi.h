// Calling the Rust kernels with torch's tensors, threads and exceptions.
#pragma once

#include <ATen/core/Tensor.h>
#include <symsum/symsum.h>

#include <memory>
#include <optional>

namespace symsum::abi {

/// The kernels' name for `dtype`, if they have it.
std::optional<SymsumDtype> dtype(at::ScalarType dtype);
/// The reverse.
at::ScalarType scalar_type(uint32_t dtype);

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

/// Torch's own thread pool.
const SymsumExecutor* threads();

/// Refuses a tensor, on any device, that has several elements at one address.
void check_overlap(const char* op, const at::Tensor& x);

/// A fault in the kernels, which may have written part of their output.
struct InternalError : c10::Error {
  using c10::Error::Error;
};

/// Throws what torch would for a failed call, naming `op`.
void check(const char* op, SymsumStatus status);

/// How many elements of a tensor meet a predicate.
int64_t count(const char* op, const at::Tensor& x, SymsumPredicate test,
              const SymsumExecutor* threads);

/// The elements of a tensor that met a predicate.
class Matches {
 public:
  Matches(const char* op, const at::Tensor& x, SymsumPredicate test, const SymsumExecutor* threads);
  int64_t count() const { return static_cast<int64_t>(count_); }
  void write(const Argument& out) const;

 private:
  const char* op_;
  const SymsumExecutor* threads_;
  size_t count_ = 0;
  std::unique_ptr<SymsumMatches, decltype(&symsum_matches_free)> found_{nullptr,
                                                                        symsum_matches_free};
};

}  // namespace symsum::abi
