<?php

namespace BatonTests\Bridges\Support;

use BatonTests\Support\MariaDb;
use BatonTests\Support\Postgres;
use BatonTests\Support\Redis;
use PHPUnit\Framework\Assert;
use think\facade\Db;
use think\facade\Route;

/** On the ThinkPHP that `composer install` brings, or on the one whose autoloader THINKPHP_AUTOLOAD names. */
final class ThinkApp extends App
{
    public static function framework()
    {
        $installed = is_dir(self::ROOT . '/vendor/topthink/framework') ? self::ROOT . '/vendor/autoload.php' : null;
        return getenv('THINKPHP_AUTOLOAD') ?: $installed;
    }

    public function __construct(array $baton = [])
    {
        $framework = self::framework();
        $framework || Assert::markTestSkipped('Needs ThinkPHP: run composer install, or set THINKPHP_AUTOLOAD');
        parent::__construct('thinkphp-shop', $framework, 'app', 'think');
        $this->configure('baton', $baton);
        $this->configure('log', ['channels' => ['file' => ['realtime_write' => true]]]);
        $this->write('shop.sqlite', '');
        $this->command('service:discover');
    }

    public function useRedis(Redis $redis)
    {
        $this->configure('cache', ['stores' => ['redis' => ['port' => $redis->port]]]);
        return $this->configure('baton', ['driver' => 'redis']);
    }

    public function cacheOn(Redis $redis)
    {
        return $this->configure('cache', ['default' => 'redis', 'stores' => ['redis' => ['port' => $redis->port]]]);
    }

    public function useDatabase(MariaDb|Postgres $server)
    {
        $connection = ['type' => $server instanceof MariaDb ? 'mysql' : 'pgsql', 'dsn' => $server->dsn];
        $connection['username'] = $server instanceof MariaDb ? 'root' : 'shop';
        return $this->configure('database', ['default' => 'server', 'connections' => ['server' => $connection]]);
    }

    public static function sql($statement)
    {
        return current(Db::query($statement)[0] ?? [null]);
    }

    public static function route($uri, \Closure $action, $lock = null)
    {
        $route = Route::post($uri, $action);
        $lock === null || $route->middleware('baton', $lock);
    }

    public function log()
    {
        return implode(array_map('file_get_contents', glob("$this->directory/runtime/log/*.log")));
    }

    /** In the application: the status, the body and Retry-After. */
    public static function post($uri, array $form = [], $user = null)
    {
        $request = app()->make('request', [], true)->setMethod('POST')->setPathinfo(trim(strtok($uri, '?'), '/'));
        parse_str((string) strtok(''), $query);
        $request->withGet($query)->withPost($form)->withMiddleware($user === null ? [] : ['user_id' => $user]);
        $request->withServer(['HTTP_ACCEPT' => 'application/json', 'REQUEST_METHOD' => 'POST'])->setHost('localhost');
        app()->delete('middleware');
        $response = app()->http->run($request);
        return [$response->getCode(), $response->getContent(), $response->getHeader('Retry-After')];
    }

    protected function boot()
    {
        return "require '$this->directory/vendor/autoload.php'; (new \\think\\App('$this->directory'))->initialize();";
    }
}
