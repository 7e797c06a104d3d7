// The kernel that stands in for torch's: it hands each call to its row, with the types erased.
#pragma once

#include "row.h"

namespace symsum::overrides {

inline const Tensor* tensor_in(const Tensor& x) { return &x; }
inline const Tensor* tensor_in(const std::optional<Tensor>& x) {
  return x && x->defined() ? &*x : nullptr;
}
inline const Tensor* tensor_in(const auto&) { return nullptr; }

inline Results as_results(Tensor result) { return {std::move(result)}; }
template <class... Each>
Results as_results(std::tuple<Each...> results) {
  return std::apply([](Each&... each) { return Results{std::move(each)...}; }, results);
}

/// Where torch has its kernel for an overload.
enum Kind {
  kCpu,
  /// One serves all devices.
  kGeneric,
  /// It is made of other ops, above autograd. Ours then goes there as well.
  kComposite
};

/// Registering writes a table that other threads may be reading. That is harmless only because
/// neither torch's kernels nor these have any state, so that a torn entry is still a whole one.
[[gnu::noinline]] inline void put_under(torch::Library& library, const char* overload, Kind kind,
                                        torch::CppFunction (*kernel)()) {
  const auto op =
      c10::Dispatcher::singleton().findOp(torch::jit::parseName(std::string("aten::") + overload));
  // An op that another library has overridden stays that library's.
  if (!op || op->dumpState().find("\nCPU (inactive)") != std::string::npos) return;
  if (kind != kCpu && op->hasKernelForDispatchKey(Key::CPU)) return;
  if (kind == kComposite) library.impl(overload, torch::dispatch(Key::AutogradCPU, kernel()));
  library.impl(overload, torch::dispatch(Key::CPU, kernel()));
}

/// An overload's name, as a template argument.
template <size_t size>
struct Name {
  constexpr Name(const char (&name)[size]) { std::copy_n(name, size, text); }
  char text[size];
};

template <auto ours>
class Override;

/// An override whose first argument is not const works in place.
template <class Result, class First, class... Rest, Result (*ours)(Attempt&, First, Rest...)>
class Override<ours> {
  static constexpr bool kInPlace = std::is_same_v<First, Tensor&>;
  using Return = std::tuple_element_t<
      kInPlace ? 0 : Result::kResults,
      std::tuple<Tensor&, Tensor, std::tuple<Tensor, Tensor>, std::tuple<Tensor, Tensor, Tensor>>>;
  using Plain = Return (*)(First, Rest...);
  using Out = Tensor& (*)(First, Rest..., Tensor&);

 public:
  /// Stands in for an overload, whose kernel in torch is `theirs`. That is called directly, since
  /// going through the dispatcher again would show on a small call.
  template <Name overload, Plain theirs, Kind kind = kCpu>
  static void of(Row& row, torch::Library& library) {
    row_ = &row, plain_ = theirs;
    put_under(library, overload.text, kind, [] { return torch::CppFunction(TORCH_FN(plain)); });
  }

  /// The same for it and its `out=` form.
  template <Name overload, Plain theirs, Name out_overload, Out their_out>
  static void with_out(Row& row, torch::Library& library) {
    of<overload, theirs>(row, library);
    out_ = their_out;
    put_under(library, out_overload.text, kCpu, [] { return torch::CppFunction(TORCH_FN(out)); });
  }

 private:
  static bool is_off() { return !(enabled || comparing) || inside; }

  [[gnu::noinline]] static Return plain(First first, Rest... rest) {
    if (is_off()) return plain_(first, rest...);
    Results results = serve(nullptr, first, rest...);
    if constexpr (kInPlace) {
      return first;
    } else {
      return [&]<size_t... i>(std::index_sequence<i...>) {
        return Return(std::move(results[i])...);
      }(std::make_index_sequence<Result::kResults>());
    }
  }

  [[gnu::noinline]] static Tensor& out(First first, Rest... rest, Tensor& out) {
    if (is_off()) return out_(first, rest..., out);
    serve(&out, first, rest...);
    return out;
  }

  [[gnu::noinline]] static Results serve(Tensor* out, First first, Rest... rest) {
    const auto theirs = [&](bool wide) {
      if constexpr (!kInPlace) {
        if (wide) return as_results(plain_(in_float64(first), in_float64(rest)...));
      }
      return out ? as_results(out_(first, rest..., *out)) : as_results(plain_(first, rest...));
    };
    const Tensor* tensors[] = {&first, tensor_in(rest)...};
    return row_->serve({tensors, kInPlace, out,
                        [&](Attempt& call) -> Outcome { return ours(call, first, rest...); },
                        theirs});
  }

  static inline Plain plain_;
  static inline Out out_;
  static inline Row* row_;
};

}  // namespace symsum::overrides
