// One call of a model that runs on a GPU: how its host code moves tensors and launches kernels.
#pragma once

#include "runtime/call/call.h"
#include "runtime/device/arguments.h"

/// Makes the bytes of a file, which lies beside the source, the array `name`.
#define SYMTRACE_EMBED(name, file)                                                        \
  asm(".pushsection .rodata\n.balign 64\n" #name ":\n.incbin \"" file "\"\n.popsection"); \
  extern "C" [[gnu::visibility("hidden")]] const char name[]

namespace symtrace::rt {

/// A buffer or a size that generated loops take.
union Word {
  // NOLINTBEGIN(google-explicit-constructor): they are written as a braced list
  Word(const void* value) : pointer(value) {}
  Word(int64_t value) : integer(value) {}
  Word(double value) : real(value) {}
  // NOLINTEND(google-explicit-constructor)

  const void* pointer;
  int64_t integer;
  double real;
};
using Words = std::initializer_list<Word>;

/// The forms of one loop nest: with 32-bit indices and wide loads, with 32-bit indices, and for any
/// size. A form that no call can choose may name any kernel.
struct LoopKernels {
  uint32_t wide;
  uint32_t narrow;
  uint32_t general;
};

struct ChosenLoops {
  ChosenLoops(LoopKernels forms, bool is_narrow, bool is_aligned)
      : kernel(!is_narrow ? forms.general : (is_aligned ? forms.wide : forms.narrow)),
        width(is_narrow && is_aligned ? device::kWideLoad : 1) {}

  uint32_t kernel;
  int64_t width;
};

struct AttentionKernels {
  uint32_t tiles;
  uint32_t join;
  int64_t value_width;
};

struct PackedKernels {
  uint32_t tiles;
  uint32_t thin;
};

/// Buffers lie on the GPU, and are aligned for wide loads. Methods of Call that touch the caller's
/// data are replaced here.
class DeviceCall : public Call {
 public:
  /// Every library's first kernel.
  static constexpr uint32_t kCopyKernel = 0;

  /// `buffers` has a place for each output.
  DeviceCall(const Host& host, const Entry& entry, const symtrace_value* inputs, size_t input_count,
             symtrace_value* outputs, void** buffers)
      : Call(host, entry, inputs, input_count, outputs), device_(*host.device), buffers_(buffers) {}

  int64_t staging_bytes(size_t input) const;
  const void* dense_input(size_t input, void* staging) const;
  void write_input(size_t input, const void* dense) const { copy_out(tensor(input), dense); }
  bool make_output(size_t output, DLDataType dtype, std::initializer_list<int64_t> shape);
  void* output_data(size_t output) const { return buffers_[output]; }
  /// Hands over the outputs that could not be written in place.
  symtrace_status finish() const;

  /// Writes zeros if `from` is null.
  void copy(void* to, const void* from, int64_t bytes) const;
  /// Waits for a few bytes, and so for all the work before them.
  bool fetch(void* to, const void* from, int64_t bytes);

  /// The next loops that are launched check these elements, and report in `slot`.
  void expect(size_t slot, const void* data, int64_t count, int64_t low, int64_t high);
  /// Waits for the kernels that check.
  bool wait();
  bool has_failed(size_t slot, int64_t* found) const;

  /// A thread takes a few of the `elements`.
  void run_threads(ChosenLoops loops, int64_t elements, Words words);
  /// A team takes one of the `units`, each of which has `length` elements to share.
  void run_teams(ChosenLoops loops, int64_t units, int64_t length, Words words);

  template <class Problem>
  void multiply(uint32_t kernel, const Problem& problem, Words epilogue) const {
    // Each kind of problem starts with a Product.
    launch(kernel, tiles_of(*reinterpret_cast<const device::Product*>(&problem)), problem,
           epilogue);
  }
  template <int kBits>
  void multiply(PackedKernels kernels, const device::PackedProduct<kBits>& problem,
                Words epilogue) const {
    // From here on, reading the weights once for each few rows costs more than a tile's idle rows.
    constexpr int64_t kMostRows = 4 * device::kThinRows;
    const device::Product& product = problem.product;
    if (problem.ends != nullptr || product.rows > kMostRows) {
      return multiply(kernels.tiles, problem, epilogue);
    }
    launch(kernels.thin,
           ceil_div(product.rows, device::kThinRows) * ceil_div(product.columns, device::kPanel),
           problem, epilogue);
  }
  void look_up(uint32_t kernel, const device::PackedLookup& lookup) const;
  void multiply(const gpu::Gemm& gemm) const;
  /// The kernel `finish` applies the tail, if cuDNN has no engine that does.
  void convolve(const gpu::Filtering& layer, uint32_t finish, device::Tail tail);
  /// It chooses the splits.
  bool attend(AttentionKernels kernels, device::Attention attention);
  /// The kernels run for few queries, and wherever cuDNN has no engine.
  bool attend_by_cudnn(AttentionKernels kernels, const device::Attention& attention, DType dtype);
  void store_in_pages(uint32_t kernel, const device::PageStore& store) const;
  /// It chooses the splits.
  bool attend_in_pages(AttentionKernels kernels, device::PagedAttention attention);

  void scan(uint32_t kernel, void* result, const void* source, device::Lines lines) const;
  /// Takes the last pass, without its `from` and `run`.
  bool sort(uint32_t kernel, device::SortPass last);
  /// The result holds the base already.
  bool scatter(uint32_t kernel, device::Scatter scatter, bool replaces);
  bool find_true(uint32_t kernel, device::TruePositions search);
  /// Takes the whole transform as one pass.
  bool transform(uint32_t kernel, device::FourierPass whole, int64_t bytes);

 private:
  static int64_t tiles_of(const device::Product& product);

  /// Kernels loop over whatever work is left once the grid is full.
  template <class Arguments>
  void launch(uint32_t kernel, int64_t blocks, const Arguments& head, Words tail = {},
              size_t head_bytes = sizeof(Arguments)) const {
    constexpr int64_t kMostBlocks = 1 << 16;
    if (blocks > 0) {
      device_.launch(device_.self, kernel, smaller(blocks, kMostBlocks), &head, head_bytes,
                     tail.begin(), tail.size() * sizeof(Word));
    }
  }
  void run_loops(uint32_t kernel, device::Work work, int64_t threads, Words words);
  /// Null strides are dense.
  void copy_tensor(void* to, const int64_t* to_strides, const void* from,
                   const int64_t* from_strides, const DLTensor& like) const;
  void copy_out(const DLTensor& to, const void* dense) const;

  const Device& device_;
  void** buffers_;
  struct {
    device::Work work;
    device::Expectation expectations[device::kMostExpectations];
  } head_;
  size_t unchecked_ = 0;
};

}  // namespace symtrace::rt
