// Newer toolkits have only version 3 of NVTX, which has the same functions and needs no library.
#include <nvtx3/nvToolsExt.h>
