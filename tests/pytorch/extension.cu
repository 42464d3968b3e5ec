// One extension that uses each part of the API. test_extensions.py calls its functions.
#include <torch/extension.h>
#include <ATen/cuda/CUDAContext.h>
#include <c10/cuda/CUDAGuard.h>

#define CHECK_INPUT(x) TORCH_CHECK(x.device().is_cuda() && x.is_contiguous(), #x " must be contiguous, of ", x.sizes())

template <class T> __global__ void scale(const T* x, T* y, float factor, int n) {
    int i = blockIdx.x * blockDim.x + threadIdx.x;
    if (i < n) y[i] = x[i] * T(factor);
}

__global__ void rows(torch::PackedTensorAccessor32<float, 2, torch::RestrictPtrTraits> x, float* sums, long* counts) {
    for (int column = 0; column < x.size(1); ++column) sums[threadIdx.x] += x[threadIdx.x][column];
    counts[threadIdx.x] = x.size(1);
}

torch::Tensor scaled(const torch::Tensor& x, double factor, int threads) {
    CHECK_INPUT(x);
    const at::cuda::OptionalCUDAGuard guard(device_of(x));
    auto y = torch::empty_like(x);
    AT_DISPATCH_FLOATING_TYPES_AND2(at::kHalf, at::ScalarType::BFloat16, x.scalar_type(), "scaled", ([&] {
        scale<<<(x.numel() + threads - 1) / threads, threads, 0, at::cuda::getCurrentCUDAStream()>>>(
            x.data_ptr<scalar_t>(), y.data_ptr<scalar_t>(), factor, x.numel());
    }));
    C10_CUDA_KERNEL_LAUNCH_CHECK();
    return y;
}

std::tuple<at::Tensor, at::Tensor> row_sums(at::Tensor x, c10::optional<at::Tensor> start) {
    auto sums = start ? start->clone() : torch::zeros({x.size(0)}, x.options());
    auto counts = torch::empty(x.sizes().slice(0, 1), torch::dtype(torch::kInt64).device(x.device()));
    rows<<<1, x.size(0)>>>(x.packed_accessor32<float, 2, torch::RestrictPtrTraits>(), sums.data_ptr<float>(),
                           counts.data_ptr<int64_t>());
    auto [first, second] = std::make_tuple(sums, counts.view({-1, 1}));
    std::tie(sums, counts) = std::make_tuple(first, second);
    return {sums, counts};
}

// PyTorch's operations and the launches take turns.
std::vector<torch::Tensor> halve_until(torch::Tensor x, float limit, torch::Tensor& total) {
    auto y = x.t().contiguous();
    while (std::get<0>(torch::max(y, 0)).max().item<float>() > limit) y = scaled(y, 0.5, 32);
    total.zero_();
    for (auto part : std::get<0>(y.sort(true, 0, true)).chunk(2)) total += part.sum();
    auto host = y.cpu();
    host.accessor<float, 2>()[0][0] = -1;
    return {y.t(), 2 * y.to(torch::kFloat64), host};
}

std::string mistake(torch::Tensor x, std::string which) {
    auto small = torch::ones({4}, x.options()), on_the_host = torch::ones({4});
    if (which == "overrun") scale<<<1, 32>>>(x.data_ptr<float>(), small.data_ptr<float>(), 1, 5);
    if (which == "host") scale<<<1, 4>>>((float*)x.data_ptr(), on_the_host.data_ptr<float>(), 1, 4);
    if (which == "type") x.data_ptr<int>();
    if (which == "axis") x.size(3);
    if (which == "throw") throw std::runtime_error("only " + std::to_string(x.dim()) + " axis");
    return "no " + which;
}

PYBIND11_MODULE(TORCH_EXTENSION_NAME, m) {
    m.def("scaled", &scaled, "Multiplies.", py::arg("x"), py::arg("factor"), py::arg("threads") = 32);
    m.def("row_sums", &row_sums);
    m.def("halve_until", &halve_until).def("mistake", &mistake);
}
