<?xml version="1.0" encoding="utf-8"?>
<service>
  <short>Wirepace</short>
  <description>The Wirepace test server's control connection and test traffic.</description>
  <port protocol="tcp" port="7230"/>
  <port protocol="udp" port="7230"/>
</service>
