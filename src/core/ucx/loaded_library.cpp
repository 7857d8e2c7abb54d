#include "core/ucx/loaded_library.hpp"

#include <dlfcn.h>
#include <sys/mman.h>
#include <unistd.h>

#include <array>

namespace coucx::detail {

void loaded_library::redirect_imports(void* (*replacement)(std::string_view)) const noexcept {
  const auto* symbols = reinterpret_cast<const ElfW(Sym)*>(entry(DT_SYMTAB));
  const auto* names = reinterpret_cast<const char*>(entry(DT_STRTAB));
  // It has two lists of the places where it keeps the addresses of what it imports.
  for (const auto& [table, size] : {std::pair(DT_JMPREL, DT_PLTRELSZ), {DT_RELA, DT_RELASZ}}) {
    for (const ElfW(Rela) & each :
         std::span(reinterpret_cast<const ElfW(Rela)*>(entry(table)), entry(size) / sizeof(ElfW(Rela)))) {
      if (void* ours = replacement(names + symbols[ELF64_R_SYM(each.r_info)].st_name))
        overwrite(base_ + each.r_offset, ours);
    }
  }
}

void loaded_library::disable_destructors() const noexcept {
  void (*const do_nothing)() = [] {};
  for (std::uintptr_t at = 0; at < entry(DT_FINI_ARRAYSZ); at += sizeof(do_nothing))
    overwrite(base_ + entry(DT_FINI_ARRAY) + at, reinterpret_cast<void*>(do_nothing));
}

std::uintptr_t loaded_library::entry(ElfW(Sxword) tag) const noexcept {
  for (const ElfW(Phdr) & segment : segments_) {
    if (segment.p_type != PT_DYNAMIC) continue;
    for (const auto* each = reinterpret_cast<const ElfW(Dyn)*>(base_ + segment.p_vaddr);
         each->d_tag != DT_NULL; ++each) {
      if (each->d_tag == tag) return each->d_un.d_val;
    }
  }
  return 0;
}

void loaded_library::overwrite(std::uintptr_t place, void* value) const noexcept {
  const auto page_size = static_cast<std::uintptr_t>(::getpagesize());
  const std::uintptr_t page = place & -page_size;
  bool was_read_only = false;
  for (const ElfW(Phdr) & segment : segments_) {
    const std::uintptr_t start = base_ + segment.p_vaddr;
    if (segment.p_type == PT_GNU_RELRO)
      was_read_only = page >= (start & -page_size) && page + page_size <= start + segment.p_memsz;
  }
  if (was_read_only && ::mprotect(reinterpret_cast<void*>(page), page_size, PROT_READ | PROT_WRITE) != 0)
    return;
  *reinterpret_cast<void**>(place) = value;
  if (was_read_only) ::mprotect(reinterpret_cast<void*>(page), page_size, PROT_READ);
}

void for_each_ucx_library(void (*visit)(const loaded_library&)) noexcept {
  struct listing {
    std::array<dl_phdr_info, 64> found;
    std::size_t count = 0;
  } all;
  const auto consider = [](dl_phdr_info* info, std::size_t /*size*/, void* into) noexcept {
    auto& [found, count] = *static_cast<listing*>(into);
    const std::string_view path(info->dlpi_name);
    const std::string_view file = path.substr(path.rfind('/') + 1);
    const std::string_view part = file.substr(0, file.find_first_of("._"));
    if (part == "libucm" || part == "libucs" || part == "libuct" || part == "libucp")
      found.at(count++) = *info;
    return count == found.size() ? 1 : 0;
  };
  ::dl_iterate_phdr(consider, &all);
  for (const dl_phdr_info& each : std::span(all.found).first(all.count)) {
    // Another thread may still be loading it. This waits for that, and fails if that has failed.
    if (Dl_info loaded{}; ::dladdr(each.dlpi_phdr, &loaded) != 0) visit(loaded_library(each));
  }
}

}  // namespace coucx::detail
