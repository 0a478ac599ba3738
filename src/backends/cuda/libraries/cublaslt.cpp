#include "backends/cuda/libraries/cublaslt.h"

#include "core/error.h"

namespace tachy::cuda {
namespace {

constexpr size_t kWorkspaceBytes = 32 << 20;

// Values of cublasLt.h's enumerations.
constexpr int kTypeF32 = 0;
constexpr int kTypeBf16 = 14;
constexpr int kTypeE4m3 = 28;
constexpr int kTypeE2m1 = 33;
constexpr int kComputeF32 = 68;
constexpr int kTransposeFirst = 3;
constexpr int kFirstScales = 17;
constexpr int kSecondScales = 18;
constexpr int kFastAccumulation = 25;
constexpr int kFirstScaleMode = 31;
constexpr int kSecondScaleMode = 32;
constexpr int32_t kE4m3For16 = 1;
constexpr int32_t kE8m0For32 = 2;
constexpr int kWorkspaceLimit = 1;

struct Heuristic {
  std::array<uint64_t, 8> algorithm;
  std::array<uint64_t, 4> details;
};

// CUDA 13's needs a driver of its own generation.
std::vector<std::string> library_files() {
  if (driver_version() < Version{13, 0}) return {"libcublasLt.so.12"};
  return {"libcublasLt.so.13", "libcublasLt.so.12"};
}

struct Api {
  Library library{library_files(), "install the CUDA toolkit, or leave out --kernels vendor",
                  explain_by("cublasLtGetStatusString")};
  Function<Handle*> create{library, "cublasLtCreate"};
  Function<Handle> destroy{library, "cublasLtDestroy"};
  Function<Handle*, int, int> create_operation{library, "cublasLtMatmulDescCreate"};
  Function<Handle, int, const void*, size_t> set_operation{library, "cublasLtMatmulDescSetAttribute"};
  Function<Handle> destroy_operation{library, "cublasLtMatmulDescDestroy"};
  Function<Handle*, int, uint64_t, uint64_t, int64_t> create_layout{library, "cublasLtMatrixLayoutCreate"};
  Function<Handle> destroy_layout{library, "cublasLtMatrixLayoutDestroy"};
  Function<Handle*> create_preference{library, "cublasLtMatmulPreferenceCreate"};
  Function<Handle, int, const void*, size_t> set_preference{library, "cublasLtMatmulPreferenceSetAttribute"};
  Function<Handle> destroy_preference{library, "cublasLtMatmulPreferenceDestroy"};
  Function<Handle, Handle, Handle, Handle, Handle, Handle, Handle, int, Heuristic*, int*> suggest{
      library, "cublasLtMatmulAlgoGetHeuristic"};
  Function<Handle, Handle, const float*, const void*, Handle, const void*, Handle, const float*, const void*, Handle,
           void*, Handle, const void*, void*, size_t, Handle>
      matmul{library, "cublasLtMatmul"};
};

const Api& api() {
  static const Api instance;
  return instance;
}

// A row-major matrix is its transpose to cuBLAS.
Owned layout(DType dtype, int64_t rows, int64_t columns, int64_t stride) {
  const int type = dtype == DType::e2m1 ? kTypeE2m1 : dtype == DType::e4m3 ? kTypeE4m3 : kTypeBf16;
  return make(api().create_layout, api().destroy_layout, type, columns, rows, stride);
}

}  // namespace

size_t CublasLt::version() {
  try {
    return reinterpret_cast<size_t (*)()>(api().library.find("cublasLtGetVersion"))();
  } catch (const Error&) {
    return 0;
  }
}

CublasLt::CublasLt(Allocator& allocator)
    : handle_(make(api().create, api().destroy)), workspace_(allocator.on_gpu(kWorkspaceBytes)) {}

void CublasLt::multiply(const Matmul& matmul, const Memory& memory, void* products, Handle stream) const {
  const View& x = matmul.x;
  const View& w = matmul.w;
  const Owned operation = make(api().create_operation, api().destroy_operation, kComputeF32, kTypeF32);
  const auto data = [&](const View& view) { return memory.address(view.buffer) + bytes_of(view.dtype, view.offset); };
  const auto set = [&](int attribute, auto value) {
    api().set_operation(operation.get(), attribute, static_cast<const void*>(&value), sizeof(value));
  };
  set(kTransposeFirst, int32_t{1});
  if (const std::optional<View>& scales = matmul.w_scales) {
    for (const int mode : {kFirstScaleMode, kSecondScaleMode}) set(mode, matmul.block == 16 ? kE4m3For16 : kE8m0For32);
    set(kFirstScales, data(*scales));
    set(kSecondScales, static_cast<std::byte*>(products) + products_bytes(matmul));
  } else if (x.dtype == DType::e4m3) {
    set(kFastAccumulation, int8_t{1});  // tachy's own FP8 kernels also sum on the tensor cores alone.
  }
  const Owned preference = make(api().create_preference, api().destroy_preference);
  api().set_preference(preference.get(), kWorkspaceLimit, &kWorkspaceBytes, sizeof(kWorkspaceBytes));

  const Owned first = layout(w.dtype, w.shape[0], w.shape[1], w.strides[0]);
  const Owned second = layout(x.dtype, x.shape[0], x.shape[1], x.strides[0]);
  const Owned result = layout(DType::bf16, x.shape[0], w.shape[0], w.shape[0]);
  Heuristic best{};
  int found = 0;
  api().suggest(handle_.get(), operation.get(), first.get(), second.get(), result.get(), result.get(), preference.get(),
                1, &best, &found);
  if (found == 0) throw Error("cuBLASLt has no kernel for {} by {}", to_string(x.shape), to_string(w.shape));

  const float one = 1;
  const float zero = 0;
  api().matmul(handle_.get(), operation.get(), &one, data(w), first.get(), data(x), second.get(), &zero, products,
               result.get(), products, result.get(), &best.algorithm, workspace_.get(), kWorkspaceBytes, stream);
}

}  // namespace tachy::cuda
