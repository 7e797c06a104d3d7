// Every kernel of an activation's public operators, made from the function that parses its
// arguments.
#pragma once

#include <torch/csrc/autograd/VariableTypeUtils.h>

#include "mask.h"

namespace symsum::activation {

template <const Traits& traits, auto parse>
struct Operator;

template <const Traits& traits, class... Args, Spec (*parse)(Args...)>
struct Operator<traits, parse> {
  static constexpr const Traits& kOwn = traits;

  static Tensor call(const Tensor& x, Args... args) {
    return via_dispatcher<cpu>(kOwn.op, x, args...);
  }

  static Tensor& call_(Tensor& x, Args... args) {
    static const auto op = find_schema(kOwn.op + std::string("_")).typed<decltype(cpu_)>();
    return op.call(x, args...);
  }

  static Tensor meta(const Tensor& x, Args... args) {
    parse(args...).check(x);
    return allocate_like(x);
  }

  static Tensor composite(const Tensor& x, Args... args) {
    const Spec spec = parse(args...);
    spec.check(x);
    return formula::forward(spec, x);
  }

  static Tensor cpu(const Tensor& x, Args... args) {
    Tensor y = meta(x, args...);
    const Spec spec = parse(args...);
    const auto from = abi::in(x), to = abi::out(y);
    abi::check(kOwn.op, x.is_floating_point()
                            ? symsum_activation_forward(spec, from, to, nullptr, 0, abi::threads())
                            : symsum_activation_integers(spec, from, to, abi::threads()));
    return y;
  }

  static Tensor differentiable(const Tensor& x, Args... args) {
    const Spec spec = parse(args...);
    const bool tracked = autograd::tracks(x);
    Tensor y;
    if (tracked && mask::suits(spec, x)) {
      y = std::get<0>(mask::record_tracked(spec, x));
    } else {
      y = autograd::below([&] { return call(x, args...); });
      if (tracked)
        autograd::attach(y, kOwn.node + std::string("FromInput"), backward_from_input, {x},
                         save(spec, {x}));
    }
    if (const Tensor& tangent = autograd::tangent(x); tangent.defined()) {
      autograd::set_tangent(y, Jvp::call(spec, tangent.to(x.dtype()), autograd::primal(x)));
    }
    return y;
  }

  static Tensor& meta_(Tensor& x, Args... args) {
    parse(args...).check_in_place(x);
    return x;
  }

  /// In place by way of the out-of-place operator, for everything that has no kernel of its own.
  static Tensor& through_copy_(Tensor& x, Args... args) {
    return meta_(x, args...).copy_(call(x, args...));
  }

  static Tensor& cpu_(Tensor& x, Args... args) {
    const Spec spec = parse(args...);
    spec.check(x);
    const auto both = abi::out(x);
    abi::check(kOwn.op,
               x.is_floating_point()
                   ? symsum_activation_forward_in_place(spec, both, nullptr, 0, abi::threads())
                   : symsum_activation_integers(spec, both, nullptr, abi::threads()));
    return x;
  }

  static Tensor& versioned_(Tensor& x, Args... args) {
    TORCH_CHECK(!x.is_inference() || c10::InferenceMode::is_enabled(), kOwn.op,
                "_: in-place update to an inference tensor outside InferenceMode is not allowed");
    autograd::below([&] { call_(x, args...); });
    torch::autograd::increment_version(x);
    return x;
  }

  static Tensor& differentiable_(Tensor& x, Args... args) {
    const Spec spec = parse(args...);
    const bool tracked = autograd::tracks(x);
    torch::autograd::check_inplace(x, tracked);
    if (autograd::tangent(x).defined() || (tracked && !mask::suits(spec, x))) {
      // The clone is what backward will read.
      return meta_(x, args...).copy_(call(x.clone(), args...));
    }
    if (!tracked) return versioned_(x, args...);
    mask::record_tracked_(spec, x);
    return x;
  }

  /// Defines the operator, and its in-place form if it has one.
  static void define(torch::Library& library) {
    const std::string arguments = kOwn.arguments;
    Definition(library, kOwn.op, "(Tensor x, " + arguments + ") -> Tensor")
        .on(Key::CPU, cpu)
        .on(Key::Meta, meta)
        .on(Key::CompositeExplicitAutograd, composite)
        .on(Key::Autograd, differentiable);
    if constexpr (kOwn.piecewise) {
      Definition(library, kOwn.op + std::string("_"),
                 "(Tensor(a!) x, " + arguments + ") -> Tensor(a!)")
          .on(Key::CPU, cpu_)
          .on(Key::Meta, meta_)
          .on(Key::ADInplaceOrView, versioned_)
          .on(Key::Autograd, differentiable_)
          .on(Key::CompositeExplicitAutograd, through_copy_)
          .on(Key::Negative, through_copy_)
          .on(Key::Functionalize, through_copy_)
          .on(Key::FuncTorchBatchedDecomposition, through_copy_);
    }
  }
};

}  // namespace symsum::activation
