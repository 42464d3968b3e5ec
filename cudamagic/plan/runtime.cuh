// The runtime calls that statements support. It follows statements.cuh in cells that name one.
// Nothing has run when they return, and any mistake refuses the whole cell, so each reports success.

#ifdef __CUDACC_RTC_MINIMAL__  // otherwise these are built in
typedef enum cudaError { cudaSuccess } cudaError_t;
typedef struct CUstream_st* cudaStream_t;
enum cudaMemcpyKind {
    cudaMemcpyHostToHost, cudaMemcpyHostToDevice, cudaMemcpyDeviceToHost, cudaMemcpyDeviceToDevice, cudaMemcpyDefault
};
enum cudaFuncAttribute {
    cudaFuncAttributeMaxDynamicSharedMemorySize = 8,
    cudaFuncAttributePreferredSharedMemoryCarveout = 9,
    cudaFuncAttributeNonPortableClusterSizeAllowed = 14
};
#endif

namespace __cudamagic {

// The bytes of a Write follow.
struct CallRecord : Record {
    Word destination, source, size, value;
};

inline CallRecord* log_call(Kind kind, int site, const void* destination, Word size, Word value, Word payload = 0) {
    CallRecord* record = (CallRecord*)append(kind, sizeof(CallRecord) + payload);
    record->site = site;
    record->destination = Word(destination);
    record->size = size;
    record->value = value;
    return record;
}

// Says where a variable of the notebook is, so that a copy from there can be checked against its type.
inline void log_variable(int index, const void* address) { log_call(Variable, index, address, 0, 0); }

// See pointers.py.
inline bool is_on_device(const void* pointer) { return Word(pointer) >> 60 == 0xE; }

// A call in the cell is given its site. Those with no site can be used in headers too.
namespace runtime {

inline cudaError_t cudaDeviceSynchronize() { return cudaSuccess; }
inline cudaError_t cudaThreadSynchronize() { return cudaSuccess; }
inline cudaError_t cudaStreamSynchronize(cudaStream_t) { return cudaSuccess; }
inline cudaError_t cudaGetLastError() { return cudaSuccess; }
inline cudaError_t cudaPeekAtLastError() { return cudaSuccess; }
inline const char* cudaGetErrorString(cudaError_t error) { return error ? "unknown error" : "no error"; }
inline const char* cudaGetErrorName(cudaError_t error) { return error ? "cudaErrorUnknown" : "cudaSuccess"; }

template <class T>
cudaError_t cudaGetSymbolAddress(void** pointer, const T& symbol) {
    *pointer = (void*)&symbol;
    return cudaSuccess;
}

inline cudaError_t cudaMemset(int site, void* destination, int byte, size_t size, cudaStream_t = 0) {
    log_call(Fill, site, destination, size, byte & 0xFF);
    return cudaSuccess;
}

inline cudaError_t cudaMemcpy(
    int site, void* destination, const void* source, size_t size, cudaMemcpyKind kind, cudaStream_t = 0
) {
    if (is_on_device(source) || !source) {
        log_call(Copy, site, destination, size, kind)->source = Word(source);
        return cudaSuccess;
    }
    if (is_on_device(destination) || kind == cudaMemcpyHostToDevice || kind == cudaMemcpyDeviceToDevice) {
        CallRecord* record = log_call(Write, site, destination, size, kind, size >> 40 ? Word(1) << 40 : size);
        record->source = Word(source);
        destination = record + 1;
    }
    for (size_t index = 0; index < size; ++index) ((char*)destination)[index] = ((const char*)source)[index];
    return cudaSuccess;
}

template <class T>
cudaError_t cudaMemcpyToSymbol(
    int site, const T& symbol, const void* source, size_t size, size_t offset = 0,
    cudaMemcpyKind kind = cudaMemcpyHostToDevice, cudaStream_t = 0
) {
    return cudaMemcpy(site, (char*)&symbol + offset, source, size, kind);
}

template <class T>
cudaError_t cudaMemcpyFromSymbol(
    int site, void* destination, const T& symbol, size_t size, size_t offset = 0,
    cudaMemcpyKind kind = cudaMemcpyDeviceToHost, cudaStream_t = 0
) {
    return cudaMemcpy(site, destination, (const char*)&symbol + offset, size, kind);
}

template <class T>
cudaError_t cudaFuncSetAttribute(int site, T* kernel, cudaFuncAttribute attribute, int value) {
    log_call(Attribute, site, (const void*)kernel, 0, value)->source = attribute;
    return cudaSuccess;
}

}  // namespace runtime
}  // namespace __cudamagic

using namespace __cudamagic::runtime;
