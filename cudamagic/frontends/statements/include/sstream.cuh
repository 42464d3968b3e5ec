// The parts of streams that need a std::string: writing to one, and setfill. It follows string.cuh and iomanip.cuh.

namespace std {

constexpr CUDAMAGIC_SETTING(__fill) setfill(char letter) { return {letter}; }

class ostringstream : public ostream {
    string __written;

public:
    ostringstream() : ostream{false, 0, 6, 'g', 'u', ' ', &__written} {}
    ostringstream(const ostringstream&) = delete;

    string str() const { return __written; }
    void str(const string& text) { __written = text; }
    void clear() {}
};
typedef ostringstream stringstream;  // which cannot be read with >>

}  // namespace std
