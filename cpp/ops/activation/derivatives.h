// The operators that differentiate an activation from its input. All activations share them.
// `_activation_vjp` and `_activation_jvp` are each other's derivative, which gives every order.
#pragma once

#include <ATen/ops/zeros_like.h>

#include "../../support/autograd.h"
#include "formula.h"

namespace symsum::activation {

using autograd::Call;
using autograd::Saved;
using autograd::Tensors;

inline constexpr char kSpecArguments[] = "(int rule, int dim, float a, float b, ";

/// Adapts `function(Spec, args...)` to a schema that starts with the fields of a `Spec`.
template <auto function>
struct Shared;

template <class Result, class... Args, Result (*function)(const Spec&, Args...)>
struct Shared<function> {
  static Result kernel(int64_t rule, int64_t dim, double a, double b, Args... args) {
    return function({rule, dim, a, b}, args...);
  }

  /// Calls the operator `name`, which has this signature, through the dispatcher.
  static Result call(const char* name, const Spec& spec, Args... args) {
    return via_dispatcher<kernel>(name, spec.rule, spec.dim, spec.a, spec.b, args...);
  }
};

inline Saved save(const Spec& spec, Tensors tensors) {
  return {.tensors = std::move(tensors), .ints = {spec.rule, spec.dim}, .reals = {spec.a, spec.b}};
}

inline Spec restore(const Saved& saved) {
  return {saved.ints[0], saved.ints[1], saved.reals[0], saved.reals[1]};
}

/// The Jacobian (with `transposed`, its transpose) at `x`, times a vector.
template <bool transposed>
struct Product {
  static constexpr const char* kName = transposed ? "_activation_vjp" : "_activation_jvp";
  static constexpr auto kFormula = transposed ? formula::vjp : formula::jvp;

  static Tensor cpu(const Spec& spec, const Tensor& vector, const Tensor& x) {
    Tensor result = meta(spec, vector, x);
    const auto kernel = transposed ? symsum_activation_vjp : symsum_activation_jvp;
    abi::check(spec.traits().op,
               kernel(spec, abi::in(vector), abi::in(x), abi::out(result), abi::threads()));
    return result;
  }

  static Tensor meta(const Spec& spec, const Tensor& vector, const Tensor& x) {
    spec.check(vector, x);
    return allocate_like(x);
  }

  static Tensor composite(const Spec& spec, const Tensor& vector, const Tensor& x) {
    spec.check(vector, x);
    return formula::like(x, kFormula(spec, vector, x, spec.traits().slopes));
  }

  static Tensor call(const Spec& spec, const Tensor& vector, const Tensor& x) {
    return Shared<cpu>::call(kName, spec, vector, x);
  }

  static Tensors backward(const Call& call) {
    const Spec spec = restore(call.saved);
    const Tensor &vector = call.saved.tensors[0], &x = call.saved.tensors[1];
    Tensors grads(2);
    if (call.wanted[0]) grads[0] = Product<!transposed>::call(spec, call.grad, x);
    if (call.wanted[1] && spec.traits().piecewise) {
      grads[1] = at::zeros_like(call.grad);
    } else if (call.wanted[1]) {
      const Tensor &of_output = transposed ? vector : call.grad,
                   &of_input = transposed ? call.grad : vector;
      grads[1] = (formula::vjp(spec, of_output, x, spec.traits().bends) * of_input).to(x.dtype());
    }
    return grads;
  }

  static Tensor differentiable(const Spec& spec, const Tensor& vector, const Tensor& x) {
    using autograd::primal, autograd::tangent;
    Tensor result = autograd::below([&] { return call(spec, vector, x); });
    if (autograd::tracks({vector, x})) {
      // A piecewise rule's gradient does not depend on the vector, so it need not be kept.
      autograd::attach(result, transposed ? "ActivationVjpBackward" : "ActivationJvpBackward",
                       backward, {vector, x},
                       save(spec, {spec.traits().piecewise ? Tensor() : vector, x}));
    }
    Tensor change;
    if (tangent(vector).defined()) change = call(spec, tangent(vector).to(x.dtype()), primal(x));
    if (tangent(x).defined() && !spec.traits().piecewise) {
      const Tensor bent =
          transposed ? kFormula(spec, primal(vector), primal(x), spec.traits().bends) * tangent(x)
                     : kFormula(spec, primal(vector) * tangent(x), primal(x), spec.traits().bends);
      change = autograd::plus(change, bent.to(x.dtype()));
    }
    if (change.defined()) autograd::set_tangent(result, change);
    return result;
  }

  static void define(torch::Library& library) {
    Definition(library, kName, kSpecArguments + std::string("Tensor vector, Tensor x) -> Tensor"))
        .on(Key::CPU, Shared<cpu>::kernel)
        .on(Key::Meta, Shared<meta>::kernel)
        .on(Key::CompositeExplicitAutograd, Shared<composite>::kernel)
        .on(Key::Autograd, Shared<differentiable>::kernel);
  }
};

using Vjp = Product<true>;
using Jvp = Product<false>;

/// The backward pass of an activation that saved its input.
inline Tensors backward_from_input(const Call& call) {
  return {Vjp::call(restore(call.saved), call.grad, call.saved.tensors[0])};
}

}  // namespace symsum::activation
