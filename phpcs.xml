<?xml version="1.0"?>
<ruleset name="Baton">
    <rule ref="PSR12"/>
    <arg name="extensions" value="php"/>
    <file>.</file>
    <exclude-pattern type="relative">^(target|vendor)/*</exclude-pattern>
</ruleset>
