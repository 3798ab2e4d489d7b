// Stand-ins for NVIDIA's libraries, which answer only what finding and choosing them asks.
#include <stdlib.h>
#include <string.h>

#define UNUSED(name) int name() { abort(); }

extern "C" {
#if defined(DRIVER)
// STAND_IN_DRIVER is CUDA's version code. STAND_IN_GPUS has three digits for each GPU's capability.
int cuInit(unsigned) { return 0; }
int cuDriverGetVersion(int* code) { *code = atoi(getenv("STAND_IN_DRIVER")); return 0; }
int cuDeviceGetCount(int* count) { *count = strlen(getenv("STAND_IN_GPUS")) / 3; return 0; }
int cuDeviceGet(int* device, int ordinal) { *device = ordinal; return 0; }
int cuDeviceGetName(char* name, int, int) { strcpy(name, "Stand-in"); return 0; }
int cuDeviceTotalMem_v2(size_t* bytes, int) { *bytes = 1 << 30; return 0; }
int cuDeviceGetAttribute(int* value, int attribute, int device) {
    const char* digits = getenv("STAND_IN_GPUS") + 3 * device;
    *value = attribute == 75 ? 10 * (digits[0] - '0') + digits[1] - '0' : digits[2] - '0';
    return 0;
}
#elif defined(NVRTC)
static const int KNOWN[] = {70, 90, 120};
int nvrtcVersion(int* major, int* minor) { *major = MAJOR; *minor = MINOR; return 0; }
int nvrtcGetNumSupportedArchs(int* count) { *count = 3; return 0; }
int nvrtcGetSupportedArchs(int* known) { memcpy(known, KNOWN, sizeof KNOWN); return 0; }
UNUSED(nvrtcCreateProgram) UNUSED(nvrtcCompileProgram) UNUSED(nvrtcDestroyProgram)
UNUSED(nvrtcGetProgramLogSize) UNUSED(nvrtcGetProgramLog) UNUSED(nvrtcGetCUBINSize) UNUSED(nvrtcGetCUBIN)
#elif defined(CUBLASLT)
int cublasLtGetProperty(int property, int* value) { *value = property ? MINOR : MAJOR; return 0; }
UNUSED(cublasLtMatmulDescCreate) UNUSED(cublasLtMatmulDescSetAttribute) UNUSED(cublasLtMatmulDescDestroy)
UNUSED(cublasLtMatrixLayoutCreate) UNUSED(cublasLtMatrixLayoutSetAttribute) UNUSED(cublasLtMatrixLayoutDestroy)
UNUSED(cublasLtMatmulPreferenceCreate) UNUSED(cublasLtMatmulPreferenceSetAttribute)
UNUSED(cublasLtMatmulPreferenceDestroy) UNUSED(cublasLtMatmulAlgoGetHeuristic) UNUSED(cublasLtMatmul)
#elif defined(CUBLAS)
int cublasGetProperty(int property, int* value) { *value = property ? MINOR : MAJOR; return 0; }
UNUSED(cublasCreate_v2) UNUSED(cublasDestroy_v2) UNUSED(cublasSetStream_v2) UNUSED(cublasSetWorkspace_v2)
UNUSED(cublasSetMathMode) UNUSED(cublasSgemm_v2) UNUSED(cublasSgemmStridedBatched)
#endif
}
