// The kernel that stands in for torch's. It erases an overload's types, and offers the call.
#pragma once

#include "declines.h"
#include "offer.h"
#include "short.h"

namespace symsum::overrides {

inline Results as_results(Tensor result) { return {std::move(result)}; }
template <class... Each>
Results as_results(std::tuple<Each...> results) {
  return std::apply([](Each&... each) { return Results{std::forward<Each>(each)...}; }, results);
}

/// `Op` is one of `at::_ops`, and `theirs` is torch's kernel for it. That is called directly, since
/// going through the dispatcher again would show on a small call.
template <class Op, typename Op::schema* theirs, class Signature = typename Op::schema>
class Adapter;

template <class Op, typename Op::schema* theirs, class Return, class... Arguments>
class Adapter<Op, theirs, Return(Arguments...)> {
 public:
  static inline Target target;

  static Return call(Arguments... arguments) {
    if (target.is_off()) return theirs(arguments...);
    if constexpr (kIsSort) {
      // Our sort is stable. So that the order of ties does not depend on who sorts, torch's is too.
      if (target.may_differ()) std::get<1>(std::tie(arguments...)) = true;
    }
    if constexpr (kMayBeShort) {
      if (ShortCall call;
          target.ours.has_short_path && (call.add(std::as_const(arguments)) && ...)) {
        if (Tensor result = call.run(target, kInPlace); result.defined()) {
          if constexpr (kInPlace) {
            return std::get<0>(std::tie(arguments...));
          } else {
            return result;
          }
        }
      }
    }
    SizeBound size;
    (size.add(std::as_const(arguments)), ...);
    bool is_declined = target.is_too_small(size);
    std::optional<Fingerprint> fingerprint;
    if (!is_declined && target.is_remembered()) {
      fingerprint.emplace(target);
      (fingerprint->add(std::as_const(arguments)), ...);
      is_declined = fingerprint->was_declined();
    }
    if (is_declined) {
      const Scoped nested(allowed, target.allowed_within());
      return theirs(arguments...);
    }
    Packer pack;
    SymsumArgument packed[] = {pack(std::as_const(arguments))...};
    const auto run_theirs = [&](compare::Widen dtype) {
      if (!dtype) return as_results(theirs(arguments...));
      std::tuple copies{compare::widened(arguments, *dtype)...};
      return as_results(std::apply(theirs, copies));
    };
    bool loses = false;
    Results results = target.serve({packed, kWritten - kInPlace, kInPlace, run_theirs}, loses);
    if (loses && fingerprint) fingerprint->remember();

    // An op that writes to arguments returns them: the first, or else the last few.
    const auto result = [&]<size_t i>() -> decltype(auto) {
      if constexpr (kWritten == 0) {
        return std::move(results[i]);
      } else {
        return std::get<kInPlace ? 0 : sizeof...(Arguments) - kWritten + i>(std::tie(arguments...));
      }
    };
    if constexpr (std::is_same_v<std::decay_t<Return>, Tensor>) {
      return result.template operator()<0>();
    } else {
      return [&]<size_t... i>(std::index_sequence<i...>) {
        return Return(result.template operator()<i>()...);
      }(std::make_index_sequence<std::tuple_size_v<Return>>());
    }
  }

 private:
  static constexpr bool kIsSort = std::string_view(Op::name) == "aten::sort";
  static constexpr size_t kWritten = (std::is_same_v<Arguments, Tensor&> + ...);
  static constexpr bool kInPlace =
      std::is_same_v<std::tuple_element_t<0, std::tuple<Arguments...>>, Tensor&>;
  /// An elementwise op has one result, and few arguments. The short path takes no `out=`.
  static constexpr bool kMayBeShort = std::is_same_v<std::decay_t<Return>, Tensor> &&
                                      (kInPlace || kWritten == 0) && sizeof...(Arguments) <= 3;
};

}  // namespace symsum::overrides
