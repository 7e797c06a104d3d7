#include "abi.h"

#include <torch/csrc/stable/c/shim.h>

#include "interrupt.h"

namespace symsum::abi {

/// Each `SymsumDtype`'s, in the order of their numbers.
static constexpr at::ScalarType kDtypes[] = {at::kFloat, at::kDouble, at::kHalf, at::kBFloat16,
                                             at::kBool,  at::kByte,   at::kChar, at::kShort,
                                             at::kInt,   at::kLong};

std::optional<SymsumDtype> dtype(at::ScalarType dtype) {
  const auto found = std::ranges::find(kDtypes, dtype);
  if (found == std::end(kDtypes)) return std::nullopt;
  return static_cast<SymsumDtype>(found - kDtypes);
}

at::ScalarType scalar_type(uint32_t dtype) { return kDtypes[dtype]; }

Argument layout(const at::Tensor& tensor) {
  static char never_read;
  const auto type = abi::dtype(tensor.scalar_type());
  TORCH_CHECK(type, "symsum: no kernel takes dtype ", tensor.scalar_type());
  return {{&never_read, *type, static_cast<size_t>(tensor.dim()), tensor.sizes().data(),
           tensor.strides().data()}};
}

static Argument describe(const at::Tensor& tensor, const void* data) {
  TORCH_CHECK(tensor.is_cpu(), "symsum: expected all tensors on the CPU, got one on ",
              tensor.device());
  Argument argument = layout(tensor);
  argument.view.data = const_cast<void*>(data);
  return argument;
}

Argument in(const at::Tensor& tensor) { return describe(tensor, tensor.const_data_ptr()); }

Argument out(const at::Tensor& tensor) { return describe(tensor, tensor.mutable_data_ptr()); }

// `at::parallel_for` is inline, and would use the OpenMP of this file's compiler, not torch's.
static void run(void*, size_t count, size_t grain, SymsumTask task, void* work) noexcept {
  std::pair job{task, work};
  const auto range = [](int64_t begin, int64_t end, void* context) {
    const auto [task, work] = *static_cast<decltype(job)*>(context);
    task(work, begin, end);
  };
  // It fails only by an exception from a task, and they throw none.
  torch_parallel_for(0, count, grain, range, &job);
}

const SymsumExecutor* threads() {
  static constexpr SymsumExecutor executor{nullptr, run};
  return &executor;
}

void check_overlap(const char* op, const at::Tensor& x) {
  // A compiler sees the overlap, or fails to, as it does for torch's own in-place operators.
  if (x.unsafeGetTensorImpl()->has_symbolic_sizes_strides() || x.is_non_overlapping_and_dense()) {
    return;
  }
  check(op, symsum_check_overlap(layout(x)));
}

void check(const char* op, SymsumStatus status) {
  if (status == SYMSUM_STATUS_INTERRUPTED) interrupt::rethrow();
  if (status == SYMSUM_STATUS_INTERNAL) {
    throw InternalError(c10::str("symsum: ", op, ": ", symsum_last_error()));
  }
  TORCH_CHECK_INDEX(status != SYMSUM_STATUS_BAD_DIM, op, ": ", symsum_last_error());
  TORCH_CHECK_WITH(OutOfMemoryError, status != SYMSUM_STATUS_OUT_OF_MEMORY, op, ": ",
                   symsum_last_error());
  TORCH_CHECK(status == SYMSUM_STATUS_OK, op, ": ", symsum_last_error());
}

int64_t count(const char* op, const at::Tensor& x, SymsumPredicate test,
              const SymsumExecutor* threads) {
  size_t count = 0;
  check(op, symsum_count(in(x), test, &count, threads));
  return static_cast<int64_t>(count);
}

Matches::Matches(const char* op, const at::Tensor& x, SymsumPredicate test,
                 const SymsumExecutor* threads)
    : op_(op), threads_(threads) {
  SymsumMatches* found = nullptr;
  check(op, symsum_find(in(x), test, &count_, &found, threads));
  found_.reset(found);
}

void Matches::write(const Argument& out) const {
  check(op_, symsum_matches_write(found_.get(), out, threads_));
}

}  // namespace symsum::abi
