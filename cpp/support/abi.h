// Calling the Rust kernels with torch's tensors, threads and exceptions.
#pragma once

#include <ATen/core/Tensor.h>
#include <symsum/symsum.h>

#include <memory>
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
  bool present = true;
  operator const SymsumTensor*() const { return present ? &view : nullptr; }
};

/// A tensor on any device, for an entry that looks only at sizes and strides.
Argument layout(const at::Tensor& tensor);
Argument in(const at::Tensor& tensor);
Argument out(const at::Tensor& tensor);
/// An output that has just been allocated, and so gains from huge pages.
Argument fresh(const at::Tensor& tensor);

/// Torch's own thread pool.
const SymsumExecutor* threads();

/// The calling thread alone.
const SymsumExecutor* this_thread();

/// Refuses a tensor, on any device, that has several elements at one address.
void check_overlap(const char* op, const at::Tensor& x);

/// Throws what torch would for a failed call, naming `op`.
void check(const char* op, SymsumStatus status);

inline constexpr SymsumPredicate kNonZero{SYMSUM_COMPARISON_NE, SYMSUM_DTYPE_I64, 0, 0};

/// How many elements of a tensor meet a predicate.
int64_t count(const char* op, const at::Tensor& x, SymsumPredicate test,
              const SymsumExecutor* threads);

/// The elements of a tensor that met a predicate.
class Matches {
 public:
  Matches(const char* op, const at::Tensor& x, SymsumPredicate test, const SymsumExecutor* threads);
  int64_t count() const { return static_cast<int64_t>(count_); }
  void write(const Argument& out) const;
  /// For a tensor whose axes from `dim` on start with those that were searched.
  void gather(const at::Tensor& x, int64_t dim, const Argument& out) const;
  void scatter(const at::Tensor& values, const at::Tensor& x, int64_t dim) const;

 private:
  const char* op_;
  const SymsumExecutor* threads_;
  size_t count_ = 0;
  std::unique_ptr<SymsumMatches, decltype(&symsum_matches_free)> found_{nullptr,
                                                                        symsum_matches_free};
};

}  // namespace symsum::abi
