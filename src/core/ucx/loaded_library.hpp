#pragma once

#include <link.h>

#include <cstdint>
#include <span>
#include <string_view>

namespace coucx::detail {

/// A shared library, as the dynamic linker has loaded it.
class loaded_library {
 public:
  explicit loaded_library(const dl_phdr_info& info) noexcept
      : base_(info.dlpi_addr), segments_(info.dlpi_phdr, info.dlpi_phnum) {}

  /// Makes it call another function in place of each import for whose name `replacement` gives one.
  void redirect_imports(void* (*replacement)(std::string_view)) const noexcept;
  /// Keeps its destructors from running when the process exits.
  void disable_destructors() const noexcept;

 private:
  /// What its dynamic section has under `tag`, or zero.
  [[nodiscard]] std::uintptr_t entry(ElfW(Sxword) tag) const noexcept;
  void overwrite(std::uintptr_t place, void* value) const noexcept;

  std::uintptr_t base_;
  std::span<const ElfW(Phdr)> segments_;
};

/// Visits UCX's libraries and modules.
void for_each_ucx_library(void (*visit)(const loaded_library&)) noexcept;

}  // namespace coucx::detail
