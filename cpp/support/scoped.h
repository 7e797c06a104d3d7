// Setting a variable until the end of a scope.
#pragma once

#include <utility>

namespace symsum {

template <class Value>
class Scoped {
 public:
  Scoped(Value& variable, Value value)
      : variable_(variable), before_(std::exchange(variable, value)) {}
  ~Scoped() { variable_ = before_; }

 private:
  Value& variable_;
  Value before_;
};

}  // namespace symsum
