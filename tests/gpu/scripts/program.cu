// Prints, as JSON, how many values of each kernel differ from the CPU's.
#include <algorithm>
#include <cstdio>
#include <cstdlib>

constexpr int COUNT = 4096, BLOCK = 128;

__global__ void block_sums(const int* x, int* out) {
    __shared__ int total;
    if (threadIdx.x == 0) total = 0;
    __syncthreads();
    int sum = x[blockIdx.x * BLOCK + threadIdx.x];
    for (int step = 16; step; step /= 2) sum += __shfl_down_sync(~0u, sum, step);
    if (threadIdx.x % 32 == 0) atomicAdd(&total, sum);
    __syncthreads();
    if (threadIdx.x == 0) out[blockIdx.x] = total;
}

__global__ void max_of_negated(const int* x, int* out) {
    int i = blockIdx.x * BLOCK + threadIdx.x;
    out[i] = max(max(-x[i], x[COUNT + i]), x[2 * COUNT + i]);
}

int main() {
    static int x[3 * COUNT], sums[COUNT / BLOCK], maxima[COUNT];
    for (int& each : x) each = rand() % 200 - 100;
    int *input, *output;
    cudaMalloc(&input, sizeof x);
    cudaMalloc(&output, sizeof maxima);
    cudaMemcpy(input, x, sizeof x, cudaMemcpyHostToDevice);
    block_sums<<<COUNT / BLOCK, BLOCK>>>(input, output);
    cudaMemcpy(sums, output, sizeof sums, cudaMemcpyDeviceToHost);
    max_of_negated<<<COUNT / BLOCK, BLOCK>>>(input, output);
    cudaMemcpy(maxima, output, sizeof maxima, cudaMemcpyDeviceToHost);
    if (cudaError_t error = cudaGetLastError()) {
        fprintf(stderr, "%s\n", cudaGetErrorString(error));
        return 1;
    }
    int wrong_sums = 0, wrong_maxima = 0;
    for (int i = 0; i < COUNT; i++) {
        sums[i / BLOCK] -= x[i];
        wrong_maxima += maxima[i] != std::max({-x[i], x[COUNT + i], x[2 * COUNT + i]});
    }
    for (int left : sums) wrong_sums += left != 0;
    printf("{\"block_sums\": %d, \"max_of_negated\": %d}\n", wrong_sums, wrong_maxima);
}
