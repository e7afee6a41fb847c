// Preloaded into the mpirun that `--ranks` starts. Open MPI 5.0 listens on every interface even for
// a job on one host, and no setting prevents that (open-mpi/ompi#14441). This turns a wildcard
// address into the loopback address.
#include <netinet/in.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <cstring>

// NOLINTNEXTLINE(readability-inconsistent-declaration-parameter-name)
extern "C" __attribute__((visibility("default"))) int bind(int socket, const sockaddr* address,
                                                           socklen_t length) noexcept {
  sockaddr_in four{};
  sockaddr_in6 six{};
  if (address->sa_family == AF_INET && length >= sizeof four) {
    std::memcpy(&four, address, sizeof four);
    if (four.sin_addr.s_addr == htonl(INADDR_ANY)) four.sin_addr.s_addr = htonl(INADDR_LOOPBACK);
    return static_cast<int>(syscall(SYS_bind, socket, &four, sizeof four));
  }
  if (address->sa_family == AF_INET6 && length >= sizeof six) {
    std::memcpy(&six, address, sizeof six);
    if (IN6_IS_ADDR_UNSPECIFIED(&six.sin6_addr)) six.sin6_addr = in6addr_loopback;
    return static_cast<int>(syscall(SYS_bind, socket, &six, sizeof six));
  }
  return static_cast<int>(syscall(SYS_bind, socket, address, length));
}
