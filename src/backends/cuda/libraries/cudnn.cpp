#include "backends/cuda/libraries/cudnn.h"

#include <limits>

#include "core/error.h"

namespace tachy::cuda {
namespace {

// Values of cudnn_graph.h's enumerations.
// clang-format off
enum Kind { kPointwise = 0, kEngineConfig = 3, kHeuristic = 4, kPlan = 5, kPointwiseOp = 13, kGraph = 15, kArguments = 16,
            kTensor = 17, kMatmul = 18, kMatmulOp = 19, kReduction = 21, kReductionOp = 22 };
enum Type { kHandleType = 0, kDataType = 1, kBoolType = 2, kInt64Type = 3, kAddressType = 6, kHeuristicType = 8,
            kFunctionType = 14, kDescriptorType = 15, kReductionType = 18 };
enum Data { kF32 = 0, kI32 = 4, kBf16 = 9, kBool = 11 };
enum Pointwise { kAdd = 0, kMultiply = 1, kDivide = 6, kSubtract = 9, kExp = 13, kLog = 15, kLess = 304, kAnd = 400,
                 kIndex = 501, kSelect = 601 };
enum Reduce { kSum = 0, kMax = 3 };
enum Attribute {
  kFunction = 0, kFunctionPrecision = 1, kAxis = 9, kHeuristicMode = 200, kHeuristicGraph = 201, kHeuristicResults = 202,
  kPlanHandle = 400, kPlanConfig = 401, kPlanWorkspace = 402, kOpFunction = 750, kOpFirst = 751, kOpSecond = 752,
  kOpResult = 753, kOpThird = 758, kGraphHandle = 800, kGraphOps = 801, kAlignment = 900, kElement = 901, kSizes = 902,
  kStrides = 903, kId = 906, kIsVirtual = 907, kIsByValue = 908, kIds = 1000, kAddresses = 1001, kWorkspace = 1003,
  kMatmulPrecision = 1500, kLeft = 1520, kRight = 1521, kProduct = 1522, kOpMatmul = 1523, kTrueRows = 1525,
  kTrueColumns = 1526, kTrueDepth = 1527, kOperator = 1600, kReductionPrecision = 1601, kReduced = 1610,
  kReductionResult = 1611, kOpReduction = 1612 };
// clang-format on

// The ids of a call's arguments.
enum Argument : int64_t {
  kQueries = 1,
  kKeys,
  kValues,
  kResult,
  kScale,
  kQueryCounts,
  kKeyCounts,
  kMasked,
  kFirstVirtual
};

struct Api {
  Library library{{"libcudnn.so.9"},
                  "install cuDNN 9.10 or later, or leave out --kernels vendor",
                  explain_by("cudnnGetErrorString")};
  Function<Handle*> create_handle{library, "cudnnCreate"};
  Function<Handle> destroy_handle{library, "cudnnDestroy"};
  Function<Handle, Handle> set_stream{library, "cudnnSetStream"};
  Function<int, Handle*> create{library, "cudnnBackendCreateDescriptor"};
  Function<Handle> destroy{library, "cudnnBackendDestroyDescriptor"};
  Function<Handle, int, int, int64_t, const void*> set{library, "cudnnBackendSetAttribute"};
  Function<Handle, int, int, int64_t, int64_t*, void*> get{library, "cudnnBackendGetAttribute"};
  Function<Handle> finalize{library, "cudnnBackendFinalize"};
  Function<Handle, Handle, Handle> execute{library, "cudnnBackendExecute"};
};

const Api& api() {
  static const Api instance;
  return instance;
}

class Descriptor {
 public:
  explicit Descriptor(Kind kind) : owned_(make([&](Handle* handle) { api().create(kind, handle); }, api().destroy)) {}

  template <class T>
  Descriptor& set(Attribute attribute, Type type, const T& value) {
    if constexpr (std::ranges::range<T>) {
      api().set(owned_.get(), attribute, type, std::ssize(value), static_cast<const void*>(value.data()));
    } else {
      api().set(owned_.get(), attribute, type, 1, static_cast<const void*>(&value));
    }
    return *this;
  }
  // Null leaves it unset.
  Descriptor& link(Attribute attribute, Handle other) { return other ? set(attribute, kDescriptorType, other) : *this; }

  Owned finish() {
    api().finalize(owned_.get());
    return owned_;
  }
  [[nodiscard]] const Owned& unfinished() const { return owned_; }

 private:
  Owned owned_;
};

// cuDNN recognises attention in a graph of plain operations, if it is spelt exactly so.
class AttentionGraph {
 public:
  AttentionGraph(const Launch::VendorAttention& call, std::vector<Owned>& kept) : kept_(kept) {
    const Shape& queries = call.queries.shape;
    const Shape scores{queries[0], queries[1], queries[2], call.keys.shape[2]};
    const Shape by_query{queries[0], queries[1], queries[2], 1};
    const auto argument = [&](Argument id, const Launch::Strided& view) {
      return tensor(id, kBf16, view.shape, view.strides);
    };
    const auto counts = [&](Argument id) { return call.counts ? tensor(id, kI32, {queries[0], 1, 1, 1}) : nullptr; };
    Launch::Strided keys = call.keys;
    std::swap(keys.shape[2], keys.shape[3]);
    std::swap(keys.strides[2], keys.strides[3]);
    Handle query_counts = counts(kQueryCounts);
    Handle key_counts = counts(kKeyCounts);

    Handle x = matmul(argument(kQueries, call.queries), argument(kKeys, keys), temporary(kF32, scores), query_counts,
                      kTrueColumns, key_counts);
    x = apply(kMultiply, kF32, {x, tensor(kScale, kF32, {1, 1, 1, 1})}, temporary(kF32, scores));
    if (call.counts) {
      const auto below = [&](int64_t axis, Handle count) {
        return apply(kLess, kBool, {apply(kIndex, kI32, {x}, temporary(kI32, scores), axis), count},
                     temporary(kBool, scores));
      };
      Handle real = apply(kAnd, kBool, {below(2, query_counts), below(3, key_counts)}, temporary(kBool, scores));
      x = apply(kSelect, kF32, {x, tensor(kMasked, kF32, {1, 1, 1, 1}), real}, temporary(kF32, scores));
    }
    Handle largest = reduce(kMax, x, temporary(kF32, by_query));
    x = apply(kSubtract, kF32, {x, largest}, temporary(kF32, scores));
    x = apply(kExp, kF32, {x}, temporary(kF32, scores));
    Handle total = reduce(kSum, x, temporary(kF32, by_query));
    Handle log_total = apply(kLog, kF32, {total}, temporary(kF32, by_query));
    apply(kAdd, kF32, {largest, log_total}, temporary(kF32, by_query));
    x = apply(kDivide, kF32, {x, total}, temporary(kBf16, scores));
    matmul(x, argument(kValues, call.values), argument(kResult, call.result), query_counts, kTrueDepth, key_counts);
  }

  Handle finish(Handle cudnn) {
    return keep(Descriptor(kGraph).set(kGraphOps, kDescriptorType, ops_).set(kGraphHandle, kHandleType, cudnn));
  }

 private:
  Handle keep(Descriptor& descriptor) { return kept_.emplace_back(descriptor.finish()).get(); }

  Handle tensor(int64_t id, Data data, const Shape& shape, const Shape& strides = {}) {
    return keep(Descriptor(kTensor)
                    .set(kId, kInt64Type, id)
                    .set(kElement, kDataType, data)
                    .set(kSizes, kInt64Type, shape)
                    .set(kStrides, kInt64Type, strides.empty() ? dense_strides(shape) : strides)
                    .set(kAlignment, kInt64Type, int64_t{16})
                    .set(kIsVirtual, kBoolType, id >= kFirstVirtual)
                    .set(kIsByValue, kBoolType, id == kScale || id == kMasked));
  }
  Handle temporary(Data data, const Shape& shape) { return tensor(next_id_++, data, shape); }

  Handle matmul(Handle left, Handle right, Handle product, Handle true_rows, Attribute bounded, Handle bound) {
    Handle how = keep(Descriptor(kMatmul).set(kMatmulPrecision, kDataType, kF32));
    Descriptor op(kMatmulOp);
    op.link(kOpMatmul, how).link(kLeft, left).link(kRight, right).link(kProduct, product);
    ops_.push_back(keep(op.link(kTrueRows, true_rows).link(bounded, bound)));
    return product;
  }

  Handle apply(Pointwise function, Data precision, std::array<Handle, 3> operands, Handle result, int64_t axis = -1) {
    Descriptor how(kPointwise);
    how.set(kFunction, kFunctionType, function).set(kFunctionPrecision, kDataType, precision);
    if (axis >= 0) how.set(kAxis, kInt64Type, axis);
    Descriptor op(kPointwiseOp);
    op.link(kOpFunction, keep(how))
        .link(kOpFirst, operands[0])
        .link(kOpSecond, operands[1])
        .link(kOpThird, operands[2]);
    ops_.push_back(keep(op.link(kOpResult, result)));
    return result;
  }

  Handle reduce(Reduce function, Handle x, Handle result) {
    Handle how =
        keep(Descriptor(kReduction).set(kOperator, kReductionType, function).set(kReductionPrecision, kDataType, kF32));
    ops_.push_back(
        keep(Descriptor(kReductionOp).link(kOpReduction, how).link(kReduced, x).link(kReductionResult, result)));
    return result;
  }

  std::vector<Owned>& kept_;
  std::vector<Handle> ops_;
  int64_t next_id_ = kFirstVirtual;
};

std::vector<Shape> key_of(const Launch::VendorAttention& call) {
  return {call.queries.shape, call.queries.strides, call.keys.shape,
          call.keys.strides,  call.values.strides,  {call.counts.has_value()}};
}

}  // namespace

size_t Cudnn::version() {
  try {
    // One that was built for a later CUDA than the driver's cannot run.
    const auto ask = [](const char* name) { return reinterpret_cast<size_t (*)()>(api().library.find(name))(); };
    const Version needed{static_cast<int>(ask("cudnnGetCudartVersion") / 1000)};
    constexpr size_t kOldest = 91'000;
    const size_t version = ask("cudnnGetVersion");
    return driver_version() >= needed && version >= kOldest ? version : 0;
  } catch (const Error&) {
    return 0;
  }
}

Cudnn::Cudnn(Handle stream, Allocator& allocator)
    : allocator_(allocator), handle_(make(api().create_handle, api().destroy_handle)) {
  api().set_stream(handle_.get(), stream);
}

void Cudnn::prepare(const Launch::VendorAttention& call) {
  if (compiled_.contains(key_of(call))) return;
  Compiled compiled;
  Handle graph = AttentionGraph(call, compiled.descriptors).finish(handle_.get());
  constexpr int kUsualHeuristic = 3;
  const Owned heuristic =
      Descriptor(kHeuristic).link(kHeuristicGraph, graph).set(kHeuristicMode, kHeuristicType, kUsualHeuristic).finish();
  std::array<Handle, 8> configs{};
  for (Handle& config : configs)
    config = compiled.descriptors.emplace_back(Descriptor(kEngineConfig).unfinished()).get();
  int64_t count = 0;
  api().get(heuristic.get(), kHeuristicResults, kDescriptorType, configs.size(), &count,
            static_cast<void*>(configs.data()));

  // The suggestions come best first, and some turn out not to support the graph.
  for (Handle config : std::span(configs).first(std::min<size_t>(count, configs.size()))) {
    const Owned plan =
        Descriptor(kPlan).set(kPlanHandle, kHandleType, handle_.get()).link(kPlanConfig, config).unfinished();
    if (api().finalize.attempt(plan.get()) != 0) continue;
    int64_t bytes = 0;
    api().get(plan.get(), kPlanWorkspace, kInt64Type, 1, nullptr, &bytes);
    compiled.workspace = allocator_.on_gpu(bytes);
    compiled.descriptors.push_back(plan);
    compiled_[key_of(call)] = std::move(compiled);
    return;
  }
  throw Error("cuDNN has no kernel for queries {} and keys {}", to_string(call.queries.shape),
              to_string(call.keys.shape));
}

void Cudnn::queue(const Launch::VendorAttention& call, const std::function<void*(Launch::Address)>& address) const {
  const Compiled& compiled = compiled_.at(key_of(call));
  const float masked = -std::numeric_limits<float>::infinity();
  std::vector<int64_t> ids{kQueries, kKeys, kValues, kResult, kScale};
  std::vector<const void*> addresses{address(call.queries.data), address(call.keys.data), address(call.values.data),
                                     address(call.result.data), &call.scale};
  if (call.counts) {
    ids.insert(ids.end(), {kQueryCounts, kKeyCounts, kMasked});
    addresses.insert(addresses.end(), {address(call.counts->front()), address(call.counts->back()), &masked});
  }
  const Owned arguments = Descriptor(kArguments)
                              .set(kIds, kInt64Type, ids)
                              .set(kAddresses, kAddressType, addresses)
                              .set(kWorkspace, kAddressType, compiled.workspace.get())
                              .finish();
  api().execute(handle_.get(), compiled.descriptors.back().get(), arguments.get());
}

}  // namespace tachy::cuda
