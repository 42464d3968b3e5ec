// Stands for headers that give a kernel nothing, so that code pasted with its includes still compiles.
// The namespaces are for a file's `using namespace`.
namespace cv {}
namespace thrust {}
namespace std {
namespace chrono {}
namespace chrono_literals {}
namespace filesystem {}
}
