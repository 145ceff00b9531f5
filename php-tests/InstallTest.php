<?php

namespace BatonTests;

use BatonTests\Support\TestCase;

use function BatonTests\Support\scratch;

/** scripts/install, on a PHP whose settings, extensions and lock table are all in a scratch directory. */
final class InstallTest extends TestCase
{
    private $root;
    private $ini;

    protected function setUp(): void
    {
        $root = $this->root = scratch();
        $this->ini = "$root/conf.d/baton.ini";
        mkdir("$root/conf.d");
        file_put_contents("$root/php.ini", "extension_dir=$root/lib/extensions\nbaton.table=$root/table\n");
        $php = sprintf('PHP_INI_SCAN_DIR=%s/conf.d exec %s -c %1$s/php.ini "$@"', $root, PHP_BINARY);
        file_put_contents("$root/php", "#!/bin/sh\n$php\n");
        chmod("$root/php", 0755);
    }

    private function install($options = '', $expectedStatus = 0)
    {
        $script = escapeshellarg(dirname(__DIR__) . '/scripts/install');
        $command = "PHP=$this->root/php PHP_CONFIG= $script --no-build --no-reload --bin-dir $this->root/bin";
        exec("$command $options 2>&1", $lines, $status);
        self::assertSame($expectedStatus, $status, implode("\n", $lines));
        return implode("\n", $lines);
    }

    private function evaluate($expression)
    {
        return (string) shell_exec("$this->root/php -r " . escapeshellarg("echo $expression;") . ' 2>&1');
    }

    public function testTableIsSharedWithTheChosenGroup()
    {
        $this->install('--group ' . posix_getgrgid(posix_getegid())['name']);
        self::assertSame('in', $this->evaluate('(new Baton\Mutex("a"))->synchronized(fn () => "in")'));
        self::assertSame(0660, fileperms("$this->root/table") & 0777);
        self::assertTrue(is_executable("$this->root/bin/baton"));
    }

    public function testUninstallingLeavesOnlyTheTable()
    {
        $this->install('--group ' . posix_getegid());
        $this->evaluate('(new Baton\Mutex("a"))->synchronized(fn () => 1)');
        $this->install('--uninstall');
        self::assertSame([], glob("$this->root/{bin,conf.d,lib/extensions}/*", GLOB_BRACE));
        self::assertFileExists("$this->root/table");
    }

    public function testUpgradeLeavesTheLoadedFileAlone()
    {
        $this->install();
        $loaded = fopen("$this->root/lib/extensions/baton.so", 'r');
        $this->install();
        self::assertNotSame(fstat($loaded)['ino'], fileinode("$this->root/lib/extensions/baton.so"));
    }

    public function testEditedSettingsSurviveUpgradingAndUninstalling()
    {
        $this->install();
        file_put_contents($this->ini, "baton.timeout=7\n", FILE_APPEND);
        $edited = file_get_contents($this->ini);
        $this->install();
        self::assertStringEqualsFile($this->ini, $edited);
        $this->install('--uninstall');
        self::assertSame('0', $this->evaluate('(int) extension_loaded("baton")'));
        $this->install();
        self::assertStringEqualsFile($this->ini, $edited);
    }

    public function testAnotherProgramCalledBatonIsNeitherReplacedNorRemoved()
    {
        $this->install();
        file_put_contents("$this->root/bin/baton", 'mine');
        self::assertStringContainsString('some other program', $this->install('', 1));
        $this->install('--uninstall');
        self::assertStringEqualsFile("$this->root/bin/baton", 'mine');
    }

    /**
     * @testWith ["--frobnicate", "unknown argument"]
     *           ["--group", "needs a value"]
     *           ["--group no-such-group", "no group named"]
     *           ["--php-config /bin/true", "not a working php-config"]
     */
    public function testBadInputChangesNothing($options, $message)
    {
        self::assertStringContainsString($message, $this->install($options, 1));
        self::assertFileDoesNotExist($this->ini);
    }
}
