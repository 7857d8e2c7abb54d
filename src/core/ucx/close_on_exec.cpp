#include "core/ucx/close_on_exec.hpp"

#include <fcntl.h>
#include <link.h>
#include <sys/epoll.h>
#include <sys/eventfd.h>
#include <sys/mman.h>
#include <sys/socket.h>
#include <sys/timerfd.h>
#include <unistd.h>

#include <span>
#include <string_view>

namespace coucx::detail {

namespace {

int open_socket_for_ucx(int domain, int type, int protocol) {
  return ::socket(domain, type | SOCK_CLOEXEC, protocol);
}
int accept_for_ucx(int fd, sockaddr* peer, socklen_t* size) {
  return ::accept4(fd, peer, size, SOCK_CLOEXEC);
}
int open_epoll_for_ucx(int /*size*/) { return ::epoll_create1(EPOLL_CLOEXEC); }
int open_eventfd_for_ucx(unsigned count, int flags) { return ::eventfd(count, flags | EFD_CLOEXEC); }
int open_timer_for_ucx(int clock, int flags) { return ::timerfd_create(clock, flags | TFD_CLOEXEC); }
int open_file_for_ucx(const char* path, int flags, mode_t mode) {
  return ::open(path, flags | O_CLOEXEC, mode);
}
int open_pipe_for_ucx(int* ends) { return ::pipe2(ends, O_CLOEXEC); }

void* replacement_for(std::string_view function) noexcept {
  if (function == "socket") return reinterpret_cast<void*>(open_socket_for_ucx);
  if (function == "accept") return reinterpret_cast<void*>(accept_for_ucx);
  if (function == "epoll_create") return reinterpret_cast<void*>(open_epoll_for_ucx);
  if (function == "eventfd") return reinterpret_cast<void*>(open_eventfd_for_ucx);
  if (function == "timerfd_create") return reinterpret_cast<void*>(open_timer_for_ucx);
  if (function == "open") return reinterpret_cast<void*>(open_file_for_ucx);
  return function == "pipe" ? reinterpret_cast<void*>(open_pipe_for_ucx) : nullptr;
}

/// A shared library, as the dynamic linker has loaded it.
class loaded_library {
 public:
  explicit loaded_library(const dl_phdr_info& info) noexcept
      : base_(info.dlpi_addr), segments_(info.dlpi_phdr, info.dlpi_phnum) {}

  /// `table` and `size` name one of its lists of the places where it keeps the addresses of what it imports.
  void redirect_imports(ElfW(Sxword) table, ElfW(Sxword) size) const noexcept {
    const auto* symbols = reinterpret_cast<const ElfW(Sym)*>(entry(DT_SYMTAB));
    const auto* names = reinterpret_cast<const char*>(entry(DT_STRTAB));
    for (const ElfW(Rela) & each :
         std::span(reinterpret_cast<const ElfW(Rela)*>(entry(table)), entry(size) / sizeof(ElfW(Rela)))) {
      if (void* ours = replacement_for(names + symbols[ELF64_R_SYM(each.r_info)].st_name))
        overwrite(base_ + each.r_offset, ours);
    }
  }

 private:
  [[nodiscard]] std::uintptr_t entry(ElfW(Sxword) tag) const noexcept {
    for (const ElfW(Phdr) & segment : segments_) {
      if (segment.p_type != PT_DYNAMIC) continue;
      for (const auto* each = reinterpret_cast<const ElfW(Dyn)*>(base_ + segment.p_vaddr);
           each->d_tag != DT_NULL; ++each) {
        if (each->d_tag == tag) return each->d_un.d_val;
      }
    }
    return 0;
  }

  void overwrite(std::uintptr_t place, void* value) const noexcept {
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

  std::uintptr_t base_;
  std::span<const ElfW(Phdr)> segments_;
};

int redirect_if_ucx(dl_phdr_info* info, std::size_t /*size*/, void* /*unused*/) noexcept {
  const std::string_view path(info->dlpi_name);
  const std::string_view file = path.substr(path.rfind('/') + 1);
  if (file.starts_with("libucs.so") || file.starts_with("libuct.so") || file.starts_with("libucp.so")) {
    const loaded_library library(*info);
    library.redirect_imports(DT_JMPREL, DT_PLTRELSZ);
    library.redirect_imports(DT_RELA, DT_RELASZ);
  }
  return 0;
}

}  // namespace

void make_ucx_close_on_exec() noexcept { ::dl_iterate_phdr(redirect_if_ucx, nullptr); }

}  // namespace coucx::detail
