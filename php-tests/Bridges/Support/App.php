<?php

namespace BatonTests\Bridges\Support;

use BatonTests\Support\MariaDb;
use BatonTests\Support\Postgres;
use BatonTests\Support\Process;
use BatonTests\Support\Redis;
use BatonTests\Support\Script;
use PHPUnit\Framework\Assert;

use function BatonTests\Support\scratch;

/** A copy of an example shop, which has Baton as Composer would install it. */
abstract class App
{
    public const ROOT = __DIR__ . '/../../..';

    public readonly string $directory;
    /** Keeps its names apart from other tests'. */
    public readonly string $scope;

    /** PHP statements that boot the application. */
    abstract protected function boot();

    protected function __construct($example, $framework, $namespace, private $console)
    {
        $this->directory = $directory = scratch();
        $this->scope = basename($directory) . '-';
        $root = realpath(self::ROOT);
        self::succeed(new Process(['cp', '-r', "$root/examples/$example/.", $directory]));
        self::succeed(new Process(['rm', '-rf', "$directory/vendor"]));
        mkdir("$directory/vendor/composer", 0777, true);
        mkdir("$directory/vendor/baton");
        symlink($root, "$directory/vendor/baton/baton");
        $package = file_get_contents("$root/composer.json");
        $this->write('vendor/composer/installed.json', "{\"packages\": [$package]}");
        // Old frameworks have deprecations on a new PHP.
        $this->write('vendor/autoload.php', sprintf(<<<'PHP'
            <?php
            error_reporting(E_ALL & ~E_DEPRECATED);
            set_include_path('/usr/share/php');
            require_once __DIR__ . '/baton/baton/php-tests/bootstrap.php';
            require_once __DIR__ . '/baton/baton/php/bootstrap.php';
            getenv('LIBRARY') && spl_autoload_register(function ($class) {
                $file = getenv('LIBRARY') . '/php/' . strtr(substr($class, 6), '\\', '/') . '.php';
                str_starts_with($class, 'Baton\\') && is_file($file) && require $file;
            }, prepend: true);
            require_once %s;
            stream_resolve_include_path('Predis/autoload.php') && require_once 'Predis/autoload.php';
            spl_autoload_register(function ($class) {
                $file = __DIR__ . '/../app/' . strtr(substr($class, 4), '\\', '/') . '.php';
                str_starts_with($class, %s) && is_file($file) && require $file;
            });
            PHP, var_export($framework, true), var_export("$namespace\\", true)));
        $this->configure('baton', ['namespace' => $this->scope]);
    }

    public function write($file, $text)
    {
        file_put_contents("$this->directory/$file", $text);
    }

    /** Merges $values into a config file. */
    public function configure($name, array $values)
    {
        $file = "$this->directory/config/$name.php";
        $before = '[]';
        if (is_file($file)) {
            rename($file, $old = "$file." . bin2hex(random_bytes(4)));
            $before = 'require ' . var_export($old, true);
        }
        file_put_contents($file, "<?php return array_replace_recursive($before, " . var_export($values, true) . ');');
        return $this;
    }

    /** Moves its locks to a Redis, through the framework's own settings. */
    abstract public function useRedis(Redis $redis);

    /** Makes that Redis its default cache store. */
    abstract public function cacheOn(Redis $redis);

    /** Makes that server its default database. */
    abstract public function useDatabase(MariaDb|Postgres $server);

    /** In the application: the first value of the result, if there is one. */
    abstract public static function sql($statement);

    /** In the application: adds a POST route, with the middleware for $lock. */
    abstract public static function route($uri, \Closure $action, $lock = null);

    /** Leaves config/baton.php with nothing but these values. */
    public function resetBaton(array $values = [])
    {
        $this->write('config/baton.php', '<?php return ' . var_export($values, true) . ';');
        return $this;
    }

    /** A process that boots the application, runs the closure, and says its result. */
    public function start(\Closure $code, array $php = [PHP_BINARY])
    {
        $call = $this->boot() . ' try { \BatonTests\Support\say(%s); } catch (\Throwable $e) { exit("$e"); }';
        return new Process([...$php, ...Process::flags(), Script::write($code, $call)]);
    }

    public function run(\Closure $code, array $php = [PHP_BINARY])
    {
        $process = $this->start($code, $php);
        $result = $process->next();
        self::succeed($process);
        return $result;
    }

    public function startCommand(...$arguments)
    {
        return new Process([PHP_BINARY, ...Process::flags(), "$this->directory/$this->console", ...$arguments]);
    }

    /** What a console command prints. */
    public function command(...$arguments)
    {
        return self::succeed($this->startCommand(...$arguments));
    }

    public static function succeed(Process $process)
    {
        $process->wait() === 0 || Assert::fail($process->log());
        return $process->log();
    }

    /** The command for a PHP with all that this one has, but Baton. */
    public static function phpWithoutBaton()
    {
        $directory = scratch();
        foreach (glob(getenv('PHP_INI_SCAN_DIR') . '/*.ini') as $file) {
            str_contains(basename($file), 'baton') || copy($file, "$directory/" . basename($file));
        }
        return ['env', "PHP_INI_SCAN_DIR=$directory", PHP_BINARY];
    }
}
