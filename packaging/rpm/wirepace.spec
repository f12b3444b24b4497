# `cargo xtask dist` defines the version, and the tree of files that it has built.
%global debug_package %{nil}
%global _build_id_links none
%global __os_install_post %{nil}

Name: wirepace
Version: %{wirepace_version}
Release: 1
Summary: Network test instrument
License: (MIT OR Apache-2.0) AND BSD-2-Clause AND LGPL-3.0-or-later AND Zlib

%description
Measures throughput, loss, one-way delay and jitter of every packet, over
AF_XDP or kernel sockets.

%install
cp -a "%{wirepace_tree}/usr" "%{buildroot}/"

%post
if [ -d /run/systemd/system ]; then
    systemd-sysusers wirepace.conf
    udevadm control --reload && udevadm trigger --action=add --subsystem-match=ptp || true
    systemctl daemon-reload
    systemctl try-restart wirepace.service || true
fi
if command -v pscheduler >/dev/null; then
    pscheduler internal warmboot || true
fi

%preun
if [ "$1" = 0 ] && [ -d /run/systemd/system ]; then
    systemctl disable --now wirepace.service || true
fi

%files
%defattr(-,root,root,-)
/usr/bin/wirepace
/usr/lib/firewalld/services/wirepace.xml
/usr/lib/systemd/system/wirepace.service
/usr/lib/sysusers.d/wirepace.conf
/usr/lib/udev/rules.d/49-wirepace.rules
/usr/libexec/pscheduler/classes/tool/wirepace
/usr/share/bash-completion/completions/wirepace
/usr/share/fish/vendor_completions.d/wirepace.fish
/usr/share/zsh/site-functions/_wirepace
%doc /usr/share/doc/wirepace
/usr/share/man/man1/wirepace*
