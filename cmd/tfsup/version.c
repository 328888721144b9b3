#include <ares.h>
#include <cjson/cJSON.h>
#include <curl/curlver.h>
#include <event2/event.h>
#include <expat.h>
#include <gnu/libc-version.h>
#include <openssl/opensslv.h>
#include <seccomp.h>
#include <xxhash.h>

#include "commands.h"
#include "tfsup/base/version.h"

/* The link is static, so a header's version is the library's. Asking libcurl or OpenSSL would initialise them. */
int command_version(void)
{
    auto_buf struct buf text = {0};
    const struct scmp_version *seccomp = seccomp_version();

    buf_format(&text, "tfsup %s\n", TFSUP_VERSION);
    buf_format(&text, "libcurl %s\n", LIBCURL_VERSION);
    buf_format(&text, "c-ares %s\n", ares_version(NULL));
    buf_format(&text, "OpenSSL %s\n", OPENSSL_VERSION_STR);
    buf_format(&text, "cJSON %s\n", cJSON_Version());
    buf_format(&text, "libseccomp %u.%u.%u\n", seccomp->major, seccomp->minor, seccomp->micro);
    buf_format(&text, "libevent %s\n", event_get_version());
    buf_format(&text, "expat %d.%d.%d\n", XML_MAJOR_VERSION, XML_MINOR_VERSION, XML_MICRO_VERSION);
    buf_format(&text, "xxHash %d.%d.%d\n", XXH_VERSION_MAJOR, XXH_VERSION_MINOR, XXH_VERSION_RELEASE);
    buf_format(&text, "glibc %s\n", gnu_get_libc_version());
    return print_result(&text);
}
