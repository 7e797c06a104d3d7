// What only torch can do for an override: allocate, lay results out, convert, lend a generator,
// and run its own kernel. `SymsumServices` says what each does.
#pragma once

#include <ATen/ExpandUtils.h>
#include <ATen/TensorIterator.h>
#include <ATen/native/Resize.h>
#include <ATen/ops/result_type.h>

#include "../compare/record.h"
#include "arguments.h"
#include "generator.h"
#include "pieces.h"

namespace symsum::overrides {

using compare::Results, compare::StandIn;

/// A call of an op, with its types erased.
struct Call {
  c10::ArrayRef<SymsumArgument> arguments;
  /// How many of the last are `out=` tensors.
  size_t outs;
  bool in_place;
  /// Torch's kernel; given a dtype, on copies of the arguments in that.
  c10::function_ref<Results(compare::Widen)> theirs;
};

/// The services for one call, and the tensors that they have made.
class Services {
 public:
  /// While comparing, `stand_in` makes the tensors that are written instead of the program's.
  Services(const Call& call, StandIn stand_in) : call_(call), stand_in_(stand_in) {}

  static const SymsumServices* table() {
    static constexpr SymsumServices table{
        guard<&Services::allocate>,         guard<&Services::allocate_for>,
        guard<&Services::writable>,         guard<&Services::convert>,
        guard<&Services::promote>,          guard<&Services::run_kernel>,
        guard<&Services::top_of_rows>,      guard<&Services::lock_generator>,
        guard<&Services::unlock_generator>, guard<&Services::rehearse>};
    return &table;
  }

  Results results;
  /// What torch raised in a service.
  std::exception_ptr raised;

  /// Call it once the override has run.
  void finish() {
    if (to_convert_.defined()) results[0].copy_(to_convert_);
  }

 private:
  /// No exception may reach Rust.
  template <auto service, class... Arguments>
  static bool guard(void* self, Arguments... arguments) noexcept {
    auto& services = *static_cast<Services*>(self);
    try {
      (services.*service)(arguments...);
      return true;
    } catch (...) {
      services.raised = std::current_exception();
      return false;
    }
  }

  void allocate(size_t result, const SymsumTensor* like, SymsumOperand* made) {
    const at::IntArrayRef sizes(like->sizes, like->rank),
        strides(like->strides, like->strides ? like->rank : 0);
    const at::ScalarType dtype = abi::scalar_type(like->dtype);
    Tensor x = out(result);
    if (!x.defined()) {
      x = like->strides ? at::detail::empty_strided_cpu(sizes, strides, dtype)
                        : at::detail::empty_cpu(sizes, dtype);
    } else if (at::native::resize_output(x, sizes) && like->strides) {
      x.as_strided_(sizes, strides);
    }
    *made = keep(result, std::move(x));
  }

  void allocate_for(size_t result, uint32_t dtype, const SymsumOperand* inputs, size_t count,
                    SymsumOperand* made) {
    Tensor x = out(result);
    if (!x.defined() && count == 1 && has_one_order(*inputs)) {
      // What the iterator would choose, and sooner, which shows on a small call.
      const Tensor like = owner(inputs->handle);
      const auto strides = like.is_non_overlapping_and_dense()
                               ? like.strides().vec()
                               : at::infer_dense_strides(like.sizes(), like.strides());
      *made = keep(result,
                   at::detail::empty_strided_cpu(like.sizes(), strides, abi::scalar_type(dtype)));
      return;
    }
    if (!x.defined()) x = at::detail::empty_cpu({0}, abi::scalar_type(dtype));
    at::TensorIteratorConfig config;
    config.check_all_same_dtype(false).set_check_mem_overlap(false).add_output(x);
    for (const SymsumOperand& input : c10::ArrayRef(inputs, count)) {
      config.add_owned_const_input(input.handle ? owner(input.handle) : outline(input.tensor));
    }
    config.build();
    *made = keep(result, x);
    if (x.scalar_type() != abi::scalar_type(dtype)) {
      to_convert_ = at::detail::empty_cpu(x.sizes(), abi::scalar_type(dtype));
      *made = describe(to_convert_);
    }
  }

  void writable(void* handle, SymsumOperand* made) {
    const bool is_result = (call_.in_place && handle == call_.arguments[0].operand.handle) ||
                           (call_.outs == 1 && handle == call_.arguments.back().operand.handle);
    *made = keep(is_result ? 0 : SYMSUM_SCRATCH, to_write(handle));
  }

  void convert(void* handle, uint32_t dtype, SymsumOperand* made) {
    *made = keep(SYMSUM_SCRATCH, owner(handle).to(abi::scalar_type(dtype)));
  }

  void promote(void* a, void* b, uint32_t* dtype) {
    *dtype = code_of(at::result_type(owner(a), owner(b)));
  }

  void run_kernel() {
    for (Tensor& ours : std::exchange(results, call_.theirs({}))) scratch_.push_back(ours);
  }

  void top_of_rows(const SymsumTop* top) { top_of_some_rows(*top); }

  void lock_generator(const void* handle, SymsumTwister* state) {
    *state = generator_.emplace(handle).read();
  }

  void unlock_generator(const SymsumTwister* state) {
    // While comparing, it is torch's kernel that moves the generator on.
    if (!stand_in_) generator_->write(*state);
    generator_.reset();
  }

  void rehearse(const SymsumRehearsal* draw, SymsumTwister* state, SymsumOperand* made) {
    *made = keep(SYMSUM_SCRATCH, draw_privately(*draw, *state));
  }

  /// Whether a tensor's strides leave no doubt of the order of its axes.
  static bool has_one_order(const SymsumOperand& x) {
    const auto is_long = [](int64_t size) { return size > 1; };
    return x.handle &&
           std::ranges::all_of(static_cast<c10::TensorImpl*>(x.handle)->sizes(), is_long);
  }

  static Tensor owner(void* handle) {
    using Pointer = c10::intrusive_ptr<c10::TensorImpl, c10::UndefinedTensorImpl>;
    return Tensor(Pointer::reclaim_copy(static_cast<c10::TensorImpl*>(handle)));
  }

  /// A tensor with a layout and no memory.
  static Tensor outline(const SymsumTensor& layout) {
    Tensor x = at::detail::empty_cpu({0}, at::kByte);
    const at::IntArrayRef sizes(layout.sizes, layout.rank);
    c10::TensorImpl& impl = *x.unsafeGetTensorImpl();
    impl.set_sizes_contiguous(sizes);
    if (layout.strides) impl.set_sizes_and_strides(sizes, {layout.strides, layout.rank});
    return x;
  }

  Tensor to_write(void* handle) const {
    return stand_in_ ? stand_in_(owner(handle)) : owner(handle);
  }

  /// The `out=` for a result, if the call has one.
  Tensor out(size_t result) const {
    if (result >= call_.outs || result == SYMSUM_SCRATCH) return {};
    return to_write(call_.arguments[call_.arguments.size() - call_.outs + result].operand.handle);
  }

  SymsumOperand keep(size_t result, Tensor x) {
    // This gives a lazy clone memory of its own.
    x.mutable_data_ptr();
    Tensor& kept = result == SYMSUM_SCRATCH ? scratch_.emplace_back() : results.at(result);
    return describe(kept = std::move(x));
  }

  const Call& call_;
  StandIn stand_in_;
  c10::SmallVector<Tensor, 2> scratch_;
  /// What is written in place of an `out=` of another dtype.
  Tensor to_convert_;
  std::optional<LockedGenerator> generator_;
};

}  // namespace symsum::overrides
