#include "abi.h"

#include <torch/csrc/stable/c/shim.h>

#include "interrupt.h"

namespace symsum::abi {

std::optional<SymsumDtype> dtype(at::ScalarType dtype) {
  static constexpr std::pair<at::ScalarType, SymsumDtype> known[] = {
      {at::kFloat, SYMSUM_DTYPE_F32}, {at::kDouble, SYMSUM_DTYPE_F64},
      {at::kHalf, SYMSUM_DTYPE_F16},  {at::kBFloat16, SYMSUM_DTYPE_BF16},
      {at::kBool, SYMSUM_DTYPE_BOOL}, {at::kByte, SYMSUM_DTYPE_U8},
      {at::kChar, SYMSUM_DTYPE_I8},   {at::kShort, SYMSUM_DTYPE_I16},
      {at::kInt, SYMSUM_DTYPE_I32},   {at::kLong, SYMSUM_DTYPE_I64}};
  for (const auto& [theirs, ours] : known) {
    if (theirs == dtype) return ours;
  }
  return std::nullopt;
}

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

Argument fresh(const at::Tensor& tensor) {
  const Argument argument = out(tensor);
  symsum_advise_huge_pages(argument.view.data, tensor.nbytes());
  return argument;
}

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

const SymsumExecutor* this_thread() {
  static constexpr SymsumExecutor executor{nullptr, [](void*, size_t count, size_t, SymsumTask task,
                                                       void* work) { task(work, 0, count); }};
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

void Matches::gather(const at::Tensor& x, int64_t dim, const Argument& out) const {
  check(op_, symsum_matches_gather(found_.get(), in(x), dim, out, threads_));
}

void Matches::scatter(const at::Tensor& values, const at::Tensor& x, int64_t dim) const {
  check(op_, symsum_matches_scatter(found_.get(), in(values), out(x), dim, threads_));
}

}  // namespace symsum::abi
