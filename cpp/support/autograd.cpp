// The one graph node, and everything about it that differs between torch versions.
#include "autograd.h"

#include <torch/csrc/autograd/VariableTypeUtils.h>
#include <torch/csrc/dynamo/compiled_autograd.h>

namespace symsum::autograd {
namespace {

namespace ag = torch::autograd;
namespace compiled = torch::dynamo::autograd;

class SymsumNode final : public ag::TraceableFunction {
 public:
  SymsumNode(std::string name, Backward backward, Saved saved)
      : name_(std::move(name)), backward_(backward), constants_(std::move(saved)) {
    for (const at::Tensor& tensor : std::exchange(constants_.tensors, {})) {
      tensors_.emplace_back(tensor, /*is_output=*/false);
    }
  }

  std::string name() const override { return name_; }

  void release_variables() override {
    std::lock_guard lock(mutex_);
    for (auto& tensor : tensors_) tensor.reset_data();
  }

  Tensors apply(Tensors&& grads) override {
    std::lock_guard lock(mutex_);
    return run(backward_, {grads[0], unpack(), wanted(), next_edge(0)});
  }

  void compiled_args(compiled::CompiledNodeArgs& args) const override {
    args.collect(name_);
    args.collect(tensors_, /*is_output=*/false);
    args.collect(constants_.sizes);
    args.collect(constants_.ints);
    args.collect(constants_.reals);
  }

  // Compiled autograd records a call to a pure function of the saved state.
  Tensors apply_with_saved(const Tensors& grads, compiled::SwapSavedVariables& swap) override {
    swap.before(tensors_);
    swap.before(constants_.sizes);
    const Saved saved = unpack();
    compiled::PackedArgs packed;
    packed.pack(saved.tensors);
    packed.pack(saved.sizes);
    const auto function = [backward = backward_, constants = Saved{{}, {}, saved.ints, saved.reals},
                           wanted = wanted()](const Tensors& grads, const ag::ivalue_list& stack) {
      compiled::PackedArgs packed(stack);
      Saved saved = constants;
      saved.tensors = packed.unpack<Tensors>();
      saved.sizes = packed.unpack<std::vector<c10::SymInt>>();
      return run(backward, {grads[0], saved, wanted});
    };
    using Metadata = std::vector<std::optional<ag::InputMetadata>>;
    const auto& compiler = compiled::getPyCompilerInterface();
    const std::string bound =
        compiler->bind_function(swap.get_py_compiler(), name_, function,
                                {compiled::IValuePacker<Tensors>::packed_type(),
                                 compiled::IValuePacker<std::vector<c10::SymInt>>::packed_type()},
                                /*is_custom_function=*/true, /*is_traceable=*/true);
    Tensors results = compiler->call_function(
        swap.get_py_compiler(), "apply_functional", bound, grads, std::move(packed).vec(),
        compiled::IValuePacker<Metadata>::pack(compiled::get_input_metadata(next_edges())));
    swap.after(tensors_);
    swap.after(constants_.sizes);
    return results;
  }

 private:
  static Tensors run(Backward backward, const Call& call) {
    return call.grad.defined() ? backward(call) : Tensors(call.wanted.size());
  }

  Saved unpack() const {
    Saved saved = constants_;
    for (const auto& tensor : tensors_) saved.tensors.push_back(tensor.unpack());
    return saved;
  }

  std::vector<bool> wanted() const {
    std::vector<bool> wanted(num_outputs());
    for (size_t i = 0; i < wanted.size(); ++i) wanted[i] = task_should_compute_output(i);
    return wanted;
  }

  std::string name_;
  Backward backward_;
  Saved constants_;
  std::vector<ag::SavedVariable> tensors_;
};

// Torch 2.11 holds nodes by `std::shared_ptr`, with a deleter that keeps a deep graph from
// overflowing the stack. Later versions hold them by `c10::intrusive_ptr`.
template <class Pointer = decltype(ag::Edge::function), class Node = SymsumNode, class... Args>
Pointer make_node(Args&&... args) {
  if constexpr (std::is_same_v<Pointer, std::shared_ptr<ag::Node>>) {
    return Pointer(new Node(std::forward<Args>(args)...), [](auto* node) { deleteNode(node); });
  } else {
    return c10::make_intrusive<Node>(std::forward<Args>(args)...);
  }
}

// Only newer versions have node creation hooks.
void announce(const auto& node) {
  if constexpr (requires { fire_node_creation_hooks(node); }) fire_node_creation_hooks(node);
}

}  // namespace

bool tracks(at::TensorList inputs) { return ag::compute_requires_grad(inputs); }

void attach(const at::Tensor& result, std::string name, Backward backward, at::TensorList inputs,
            Saved saved) {
  const bool in_place = result.is_same(inputs[0]);
  // The order matters for a view, whose node is remade when it is next asked for after a change
  // of version. Asked for after this change, it would be remade from the history being replaced.
  ag::edge_list edges = ag::collect_next_edges(inputs);
  if (in_place) ag::increment_version(result);
  auto node = make_node(std::move(name), backward, std::move(saved));
  node->set_next_edges(std::move(edges));
  if (in_place) {
    ag::rebase_history(result, node);
  } else {
    ag::set_history(result, node);
  }
  announce(node);
}

}  // namespace symsum::autograd
